// What make_expected.py wrote to data/, and holding a codec against it.
#pragma once

#include <string_view>
#include <vector>

#include "engine/chat/text_codec.h"
#include "nlohmann/json.hpp"

namespace reprise {

using Json = nlohmann::json;
using Tokens = std::vector<int32_t>;

// data/NAME.json.
Json Data(std::string_view name);

std::vector<ChatMessage> Messages(const Json& chat);

// `input` is for the message of a failure.
void ExpectTokens(const absl::StatusOr<Prompt>& prompt, const Json& expected, const Json& input);
void ExpectPromptsAndChats(const TextCodec& codec, std::string_view model);
// Expects the ids that data/pieces.json has for the form with this name.
void ExpectForm(const TextCodec& codec, std::string_view name);

}  // namespace reprise
