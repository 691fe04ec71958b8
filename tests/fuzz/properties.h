// Properties of accepted input that several targets check. Each function aborts on a violation.
#pragma once

#include <optional>
#include <string>

#include "engine/chat/text_codec.h"
#include "engine/checkpoint/checkpoint.h"

namespace reprise::fuzz {

// Returns false if the checkpoint is refused when its model is recorded. Otherwise checks that
// every weight can be read and decoded.
bool CheckWeightsAreReadable(const Checkpoint& checkpoint);

// Encodes `text`, and returns its tokens' bytes, or nothing if it is refused. Checks that each
// token is in the vocabulary, and that decoding gives valid UTF-8.
std::optional<std::string> RoundTrip(const TextCodec& codec, const std::string& text);

}  // namespace reprise::fuzz
