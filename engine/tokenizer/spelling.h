// Converts tokens and merges from the way that tokenizer.json and GGUF files spell them to bytes.
// There are two spellings: byte-level and SentencePiece.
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

// Tokens and merges as the file spells them, in valid UTF-8.
struct SpelledTables {
  std::vector<std::pair<std::string, int32_t>> tokens;  // Spelling and id.
  std::vector<Bpe::Merge> merges;
};

// Parses a merge that is written as "left right".
std::optional<Bpe::Merge> ParseMerge(std::string_view line);

// Both functions fill the vocabulary, ids and merges of `spec`. The byte-level spelling has one
// printable character for each byte. SentencePiece's has kSpaceMark for a space, and names such as
// <0x0A> for single bytes.
absl::Status AddByteLevelTokens(SpelledTables tables, TokenizerSpec& spec);
void AddSentencePieces(SpelledTables tables, Bpe::Characters characters, TokenizerSpec& spec);

// How GPT-2 splits text into words, as byte-level tokenizers do unless they have a pattern.
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

}  // namespace reprise
