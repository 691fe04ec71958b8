// The two ways in which tokenizer.json and GGUF files spell tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/tokenizer/tokenizer.h"

namespace reprise {

// As the file has them, in valid UTF-8.
struct SpelledTables {
  std::vector<std::pair<std::string, int32_t>> tokens;  // With their ids.
  std::vector<Bpe::Merge> merges;
};

// Reads two tokens with a space between them.
std::optional<Bpe::Merge> ParseMerge(std::string_view line);

// Each fills the vocabulary, ids and merges of `spec`. Byte-level tokens have a printable character
// for each byte. SentencePiece's have kSpaceMark for a space, and a lone byte is such as <0x0A>.
absl::Status AddByteLevelTokens(SpelledTables tables, TokenizerSpec& spec);
void AddSentencePieces(SpelledTables tables, Bpe::Characters characters, TokenizerSpec& spec);

// How GPT-2 splits text into words, as byte-level tokenizers do unless they have a pattern.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

}  // namespace reprise
