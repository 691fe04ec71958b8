// Parses tokenizer.json, in which Hugging Face's `tokenizers` library describes a pipeline:
// normalizer, pre-tokenizer, model, post-processor and decoder.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/tokenizer/tokenizer.h"
#include "nlohmann/json_fwd.hpp"

namespace reprise {

// Supports byte-level BPE and SentencePiece's BPE. An error names the field at fault.
absl::StatusOr<TokenizerSpec> ParseTokenizerJson(std::string_view text);

// Appends to `spec` the added token with the settings `token` and the id `number`.
// tokenizer_config.json describes added tokens in the same form.
absl::Status ReadAddedToken(const nlohmann::json& token, const nlohmann::json& number,
                            TokenizerSpec& spec);

}  // namespace reprise
