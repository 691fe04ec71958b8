#include "engine/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <queue>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"

namespace reprise {
namespace {

constexpr int32_t kNone = -1;

int32_t Lookup(const Bpe::TokenIds& ids, std::string_view bytes) {
  const auto found = ids.find(absl::string_view(bytes.data(), bytes.size()));
  return found == ids.end() ? kNone : found->second;
}

// A node of a word's linked list. One that has merged into its left neighbour holds kNone.
struct Symbol {
  int32_t token;
  int32_t previous;
  int32_t next;
};

}  // namespace

absl::StatusOr<Bpe> Bpe::Create(Spec spec, std::span<const AddedToken> added) {
  absl::flat_hash_set<int32_t> reserved;
  for (const AddedToken& token : added) {
    if (token.special) reserved.insert(token.id);
  }
  const auto is_reserved = [&](const auto& entry) { return reserved.contains(entry.second); };
  Bpe bpe;
  bpe.merges_.reserve(spec.merges.size());
  for (int32_t rank = 0; rank < std::ssize(spec.merges); ++rank) {
    const Merge& merge = spec.merges[rank];
    const int32_t left = Lookup(spec.ids, merge.left());
    const int32_t right = Lookup(spec.ids, merge.right());
    const int32_t token = Lookup(spec.ids, merge.bytes);
    if (left == kNone || right == kNone || token == kNone) {
      return InvalidArgument("merge ", rank, ", which makes \"",
                             absl::CHexEscape(merge.bytes.substr(0, 60)),
                             "\", uses a token that is not in the vocabulary");
    }
    if (!reserved.contains(token)) bpe.merges_[{left, right}] = {rank, token};
  }
  absl::erase_if(spec.ids, is_reserved);
  bpe.byte_tokens_.fill(kNone);
  for (int byte = 0; byte < 256 && (!spec.characters || spec.characters->byte_fallback); ++byte) {
    bpe.byte_tokens_[byte] =
        Lookup(spec.ids, spec.characters ? NameOfByte(byte) : std::string(1, byte));
  }
  if (spec.whole_words) {
    for (const AddedToken& token : added) reserved.insert(token.id);
    absl::erase_if(spec.ids, is_reserved);
  }
  bpe.whole_words_ = spec.whole_words;
  bpe.characters_ = spec.characters;
  if (spec.whole_words || spec.characters) bpe.ids_ = std::move(spec.ids);
  return bpe;
}

std::string Bpe::NameOfByte(uint8_t byte) { return absl::StrFormat("<0x%02X>", byte); }

const Bpe::MergeResult* Bpe::FindMerge(int32_t left, int32_t right) const {
  const auto found = merges_.find({left, right});
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::Encode(std::string_view word, std::vector<int32_t>& tokens) const {
  if (const int32_t token = whole_words_ ? Lookup(ids_, word) : kNone; token != kNone) {
    tokens.push_back(token);
    return;
  }
  const size_t first = tokens.size();
  if (characters_) {
    AppendCharacters(word, *characters_, tokens);
  } else {
    AppendBytes(word, tokens);
  }
  MergeFrom(first, tokens);
}

void Bpe::AppendBytes(std::string_view bytes, std::vector<int32_t>& tokens) const {
  for (const uint8_t byte : bytes) {
    if (byte_tokens_[byte] != kNone) tokens.push_back(byte_tokens_[byte]);
  }
}

void Bpe::AppendCharacters(std::string_view word, const Characters& characters,
                           std::vector<int32_t>& tokens) const {
  const size_t first = tokens.size();
  const auto has_token = [this](uint8_t byte) { return byte_tokens_[byte] != kNone; };
  while (!word.empty()) {
    const std::string_view character = FirstCharacter(word);
    word.remove_prefix(character.size());
    if (const int32_t token = Lookup(ids_, character); token != kNone) {
      tokens.push_back(token);
    } else if (std::ranges::all_of(character, has_token)) {
      AppendBytes(character, tokens);
    } else if (characters.unknown) {
      const bool is_in_run = tokens.size() > first && tokens.back() == *characters.unknown;
      if (!is_in_run || !characters.fuse_unknown) tokens.push_back(*characters.unknown);
    }
  }
}

void Bpe::MergeFrom(size_t first, std::vector<int32_t>& tokens) const {
  std::vector<Symbol> symbols(tokens.size() - first);
  for (int32_t i = 0; i < std::ssize(symbols); ++i) symbols[i] = {tokens[first + i], i - 1, i + 1};
  tokens.resize(first);
  const int32_t end = symbols.size();

  // Merges apply in order of rank, and from left to right within a rank.
  using Candidate = std::pair<int32_t, int32_t>;  // A rank, and the left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](int32_t left) -> const MergeResult* {
    if (left < 0 || symbols[left].next == end) return nullptr;
    return FindMerge(symbols[left].token, symbols[symbols[left].next].token);
  };
  const auto enqueue = [&](int32_t left) {
    if (const MergeResult* merged = merge_at(left)) queue.emplace(merged->rank, left);
  };
  for (int32_t left = 0; left < end; ++left) enqueue(left);

  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const MergeResult* merged = merge_at(left);
    // A candidate is stale if either of its symbols has merged since it was queued.
    if (merged == nullptr || merged->rank != rank) continue;
    Symbol& right = symbols[symbols[left].next];
    right.token = kNone;
    symbols[left].token = merged->token;
    symbols[left].next = right.next;
    if (right.next != end) symbols[right.next].previous = left;
    enqueue(symbols[left].previous);
    enqueue(left);
  }
  for (int32_t i = 0; i != end; i = symbols[i].next) tokens.push_back(symbols[i].token);
}

}  // namespace reprise
