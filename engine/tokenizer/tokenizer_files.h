// Reads the tokenizer, special tokens and chat templates of a Hugging Face folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/tokenizer/tokenizer.h"

namespace reprise {

struct TokenizerFiles {
  TokenizerSpec spec;
  std::map<std::string, std::string> token_names;  // By role: "bos_token", "eos_token" and so on.
  std::optional<std::string> chat_template;
  std::optional<std::string> tool_template;  // Replaces chat_template in requests with tools.
  std::optional<int32_t> eos;                // If absent, token_names["eos_token"] names the EOS.
};

// Supports byte-level BPE and SentencePiece's BPE. An error names the file and the field at fault.
absl::StatusOr<TokenizerFiles> ReadTokenizerFiles(const std::filesystem::path& folder);

}  // namespace reprise
