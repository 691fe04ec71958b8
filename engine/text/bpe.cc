#include "engine/text/bpe.h"

#include <functional>
#include <queue>

#include "absl/strings/escaping.h"
#include "engine/base/status.h"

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

absl::StatusOr<Bpe> Bpe::Create(TokenIds ids, std::span<const Merge> merges, bool whole_words) {
  Bpe bpe;
  for (int byte = 0; byte < 256; ++byte) bpe.byte_tokens_[byte] = Lookup(ids, std::string(1, byte));
  bpe.merges_.reserve(merges.size());
  for (int32_t rank = 0; rank < std::ssize(merges); ++rank) {
    const std::string_view bytes = merges[rank].bytes;
    const int32_t left = Lookup(ids, bytes.substr(0, merges[rank].left_size));
    const int32_t right = Lookup(ids, bytes.substr(merges[rank].left_size));
    const int32_t token = Lookup(ids, bytes);
    if (left == kNone || right == kNone || token == kNone) {
      return InvalidArgument("merge ", rank, ", which makes \"",
                             absl::CHexEscape(std::string(bytes.substr(0, 60))),
                             "\", uses a token that is not in the vocabulary");
    }
    bpe.merges_[{left, right}] = {rank, token};
  }
  if (whole_words) bpe.whole_words_ = std::move(ids);
  return bpe;
}

const Bpe::Merged* Bpe::Find(int32_t left, int32_t right) const {
  const auto found = merges_.find({left, right});
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::Encode(std::string_view word, std::vector<int32_t>& tokens) const {
  if (const int32_t token = Lookup(whole_words_, word); token != kNone) {
    tokens.push_back(token);
    return;
  }
  std::vector<Symbol> symbols;
  symbols.reserve(word.size());
  for (const uint8_t byte : word) {
    const int32_t index = symbols.size();
    if (byte_tokens_[byte] != kNone) symbols.push_back({byte_tokens_[byte], index - 1, index + 1});
  }
  const int32_t end = symbols.size();

  // The lowest rank first, and of equals the leftmost.
  using Candidate = std::pair<int32_t, int32_t>;  // A rank, and the left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](int32_t left) -> const Merged* {
    if (left < 0 || symbols[left].next == end) return nullptr;
    return Find(symbols[left].token, symbols[symbols[left].next].token);
  };
  const auto offer = [&](int32_t left) {
    if (const Merged* merged = merge_at(left)) queue.emplace(merged->rank, left);
  };
  for (int32_t left = 0; left < end; ++left) offer(left);

  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const Merged* merged = merge_at(left);
    if (merged == nullptr || merged->rank != rank) continue;  // One of the two has merged since.
    Symbol& right = symbols[symbols[left].next];
    right.token = kNone;
    symbols[left].token = merged->token;
    symbols[left].next = right.next;
    if (right.next != end) symbols[right.next].previous = left;
    offer(symbols[left].previous);
    offer(left);
  }
  for (int32_t i = 0; i != end; i = symbols[i].next) tokens.push_back(symbols[i].token);
}

}  // namespace reprise
