// The tokenizer's keys of a GGUF file, unvalidated. TextCodec::FromGguf checks them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace reprise {

// Each comment names the key after "tokenizer.ggml.". What the file lacks is left empty.
struct GgufVocabulary {
  std::string model;                // model
  std::string pre_tokenizer;        // pre
  std::vector<std::string> tokens;  // tokens
  std::vector<int32_t> types;       // token_type
  std::vector<float> scores;        // scores
  std::vector<std::string> merges;  // merges

  std::optional<int64_t> bos;      // bos_token_id
  std::optional<int64_t> eos;      // eos_token_id
  std::optional<int64_t> unknown;  // unknown_token_id
  std::optional<int64_t> padding;  // padding_token_id

  std::optional<bool> add_bos;                   // add_bos_token
  std::optional<bool> add_eos;                   // add_eos_token
  std::optional<bool> add_space_prefix;          // add_space_prefix
  std::optional<bool> remove_extra_whitespaces;  // remove_extra_whitespaces

  std::optional<std::string> chat_template;  // The key tokenizer.chat_template.
  std::optional<std::string> tool_template;  // The key tokenizer.chat_template.tool_use.
};

}  // namespace reprise
