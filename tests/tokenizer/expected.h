// Reads the expected values that make_expected.py recorded from transformers, and compares a
// codec's ids with them.
#pragma once

#include <string_view>
#include <vector>

#include "engine/chat/text_codec.h"
#include "nlohmann/json.hpp"

namespace reprise {

using Json = nlohmann::json;
using Tokens = std::vector<int32_t>;

// Parses tests/tokenizer/data/NAME.json.
Json ReadTokenizerData(std::string_view name);

// `chat` is a list of [role, content] or [role, content, reasoning].
std::vector<ChatMessage> MessagesFromJson(const Json& chat);

// `input` is printed if the tokens differ.
void ExpectTokens(const absl::StatusOr<Prompt>& prompt, const Json& expected, const Json& input);
// Encodes the prompts and chats of data/inputs.json, and expects the ids in data/MODEL.json.
void ExpectPromptsAndChats(const TextCodec& codec, std::string_view model);
// A form is one of the ways in which SentencePiece tokenizers are configured in published
// tokenizer.json files. Expects the ids that data/pieces.json has for the form `name`.
void ExpectSentencePieceForm(const TextCodec& codec, std::string_view name);

}  // namespace reprise
