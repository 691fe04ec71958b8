#include "engine/tokenizer/spelling.h"

#include <array>

#include "engine/base/status.h"
#include "engine/base/utf8.h"

namespace reprise {
namespace {

// Decodes the byte-level spelling, or returns nothing if `spelling` is not one. Bytes that are
// printable in Latin-1 stand for themselves, and the other 68 take the code points from 256 on.
std::optional<std::string> BytesOf(std::string_view spelling) {
  static constexpr auto kBytes = [] {
    std::array<int16_t, 256 + 68> bytes;
    bytes.fill(-1);
    for (int byte = 0, next = 256; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      bytes[printable ? byte : next++] = byte;
    }
    return bytes;
  }();
  std::string bytes;
  while (!spelling.empty()) {
    const size_t code_point = CodePoint(spelling);
    if (code_point >= kBytes.size() || kBytes[code_point] < 0) return std::nullopt;
    bytes += static_cast<char>(kBytes[code_point]);
    spelling.remove_prefix(code_point < 0x80 ? 1 : 2);
  }
  return bytes;
}

}  // namespace

std::optional<Bpe::Merge> ParseMerge(std::string_view line) {
  const size_t space = line.find(' ');
  if (space == std::string_view::npos) return std::nullopt;
  return Bpe::Merge{Cat(line.substr(0, space), line.substr(space + 1)), space};
}

absl::Status AddByteLevelTokens(SpelledTables tables, TokenizerSpec& spec) {
  spec.bpe.ids.reserve(tables.tokens.size());
  for (const auto& [spelling, id] : tables.tokens) {
    const std::optional<std::string> bytes = BytesOf(spelling);
    // A token with any other spelling can be produced only as an added token.
    if (bytes) spec.bpe.ids[*bytes] = id;
    spec.vocabulary.Set(id, bytes.value_or(spelling));
  }
  for (size_t rank = 0; rank < tables.merges.size(); ++rank) {
    Bpe::Merge& merge = tables.merges[rank];
    const std::optional<std::string> left = BytesOf(merge.left());
    const std::optional<std::string> right = BytesOf(merge.right());
    if (!left || !right) {
      return InvalidArgument("merge ", rank, ": expected two byte-level tokens, found ",
                             Excerpt(merge.bytes));
    }
    merge = {*left + *right, left->size()};
  }
  spec.bpe.merges = std::move(tables.merges);
  return absl::OkStatus();
}

void AddSentencePieces(SpelledTables tables, Bpe::Characters characters, TokenizerSpec& spec) {
  for (auto& [spelling, id] : tables.tokens) {
    spec.vocabulary.Set(id, UnmarkSpaces(spelling));
    spec.bpe.ids[std::move(spelling)] = id;
  }
  for (int byte = 0; byte < 256 && characters.byte_fallback; ++byte) {
    const auto token = spec.bpe.ids.find(Bpe::NameOfByte(byte));
    if (token != spec.bpe.ids.end()) spec.vocabulary.Set(token->second, std::string(1, byte));
  }
  spec.bpe.merges = std::move(tables.merges);
  spec.bpe.characters = characters;
}

}  // namespace reprise
