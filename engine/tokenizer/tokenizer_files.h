// Reading the tokenizer's files in a Hugging Face folder.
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
  std::optional<std::string> tool_template;  // Takes its place for a request that has tools.
  std::optional<int32_t> eos;                // If absent, it is found by its name.
};

// Anything but byte-level BPE and SentencePiece's BPE is an error, which names the file and part.
absl::StatusOr<TokenizerFiles> ReadTokenizerFiles(const std::filesystem::path& folder);

}  // namespace reprise
