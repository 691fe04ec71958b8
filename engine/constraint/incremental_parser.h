// Advances a ParseState through its grammar, by a byte or by a token.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "engine/constraint/budget.h"
#include "engine/constraint/grammar.h"
#include "engine/constraint/parse_state.h"

namespace reprise::constraint {

// Which lexemes a token's bytes may be part of. Added tokens get kTextOnly, to keep them out of
// JSON.
enum class Spelling { kAnything, kTextOnly };

// The parser has no state between calls: its members are buffers, reused to avoid allocating. Once
// `budget` is exhausted, every ParseState that it returns is dead.
class IncrementalParser {
 public:
  IncrementalParser(const Grammar& grammar, Budget& budget) : grammar_(grammar), budget_(budget) {}

  ParseState Start();
  ParseState AfterByte(const ParseState& from, uint8_t byte, Spelling spelling);
  // Follows both readings of `token`: as itself, at kToken and kOtherToken nodes, and as `bytes`,
  // which is empty for a token that spells no text.
  ParseState AfterToken(const ParseState& from, int32_t token, std::string_view bytes,
                        Spelling spelling);
  // For masks: the state after the current lexemes of `paths` end, whatever bytes complete them. A
  // value that must be unique is assumed to be.
  ParseState AfterLexemes(std::span<const ParsePath* const> paths);

 private:
  // Parse paths with the same identity are duplicates, and only the first is followed.
  struct PathKey {
    const Frame* frame;
    NodeId node;
    Cursor cursor;
    int32_t count;
    int32_t stage;

    bool operator==(const PathKey&) const = default;
    template <typename H>
    friend H AbslHashValue(H hash, const PathKey& key) {
      static_assert(std::has_unique_object_representations_v<PathKey>);
      return H::combine_contiguous(std::move(hash), reinterpret_cast<const char*>(&key),
                                   sizeof(key));
    }
  };

  // Records the path's identity, and returns whether it is new.
  bool MarkFollowed(const ParsePath& path);
  // Whether `path` can finish from `node` within kMaxAnswerDepth.
  bool FitsDepth(const ParsePath& path, NodeId node) const;
  // Moves `path` to the start of node `id`, and queues it for Finish unless a test on the way
  // fails.
  void Enter(ParsePath path, NodeId id);
  void AdvanceUniqueValue(ParsePath path, uint8_t byte);
  // Expands a queued path: queues its successors, and adds it to `next_` if it waits for input.
  void Follow(ParsePath path);
  // Whether `path` could still read a member or an item that starts at node `id`.
  bool AnyFollows(const ParsePath& path, NodeId id);
  // Adds a canonical value to the path's contents. Returns false if it is a duplicate.
  bool AddUniqueValue(ParsePath& path, std::string value);
  void Call(ParsePath caller, const Node& call);
  void Return(const Frame& frame, NodeId body);
  void MeasureOpenedFrames();
  // Follows the queued paths until each waits for input, and returns them as a state.
  ParseState Finish();

  const Grammar& grammar_;
  Budget& budget_;
  ParseState next_;  // Under construction.
  std::vector<ParsePath> to_follow_;
  absl::flat_hash_set<PathKey> followed_;
  // The frames opened for `next_`: one for each depth.
  std::vector<std::shared_ptr<Frame>> opened_;
  // By depth and call target: an index into the opened frame's `callers`.
  absl::flat_hash_map<std::pair<int, NodeId>, size_t> called_;
  // The callers that a kReturn has already continued.
  absl::flat_hash_set<const Frame::Callers*> resumed_;
};

}  // namespace reprise::constraint
