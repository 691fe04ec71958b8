// What must hold of whatever a parser accepts. These abort if it does not.
#pragma once

#include <optional>
#include <string>

#include "engine/chat/text_codec.h"
#include "engine/checkpoint/checkpoint.h"

namespace reprise::fuzz {

// Whether the checkpoint has a model. If it has, every weight can be read and decoded.
bool ReadsWhole(const Checkpoint& checkpoint);

// The bytes of the text's tokens, unless it is refused. Each is in the vocabulary, and decoding
// them gives UTF-8.
std::optional<std::string> RoundTrip(const TextCodec& codec, const std::string& text);

}  // namespace reprise::fuzz
