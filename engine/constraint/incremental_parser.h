// Moves a position through its grammar.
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

// What a token's bytes may be part of.
enum class Spelling { kAnything, kTextOnly };

// It keeps nothing between calls but its memory. Once `budget` is exhausted, every position that it
// makes is dead.
class Stepper {
 public:
  Stepper(const Grammar& grammar, Budget& budget) : grammar_(grammar), budget_(budget) {}

  Position Start();
  Position AfterByte(const Position& from, uint8_t byte, Spelling spelling);
  // `bytes` is what `token` may count as, if anything.
  Position AfterToken(const Position& from, int32_t token, std::string_view bytes,
                      Spelling spelling);
  // Where these paths go when their lexemes end, after bytes that are not known. A value that must
  // be new is taken to be so.
  Position AfterLexemes(std::span<const ParsePath* const> paths);

 private:
  // What tells the paths of one position apart.
  struct Identity {
    const Frame* frame;
    NodeId node;
    Cursor cursor;
    int32_t count;
    int32_t stage;

    bool operator==(const Identity&) const = default;
    template <typename H>
    friend H AbslHashValue(H hash, const Identity& identity) {
      static_assert(std::has_unique_object_representations_v<Identity>);
      return H::combine_contiguous(std::move(hash), reinterpret_cast<const char*>(&identity),
                                   sizeof(identity));
    }
  };

  bool IsFirst(const ParsePath& path);
  bool FitsDepth(const ParsePath& path, NodeId node) const;
  // Adds `path` at the start of node `id` to those that Finish follows.
  void Go(ParsePath path, NodeId id);
  void StepNewValue(ParsePath path, uint8_t byte);
  void Follow(ParsePath path);
  // Whether `path` can read a value from `id` on.
  bool AnyFollows(const ParsePath& path, NodeId id);
  // Adds a canonical value to the path's contents, unless it is there.
  bool Remember(ParsePath& path, std::string value);
  void Call(ParsePath caller, const Node& call);
  void Return(const Frame& frame, NodeId body);
  void MeasureOpenedFrames();
  Position Finish();

  const Grammar& grammar_;
  Budget& budget_;
  Position next_;
  std::vector<ParsePath> to_follow_;
  absl::flat_hash_set<Identity> followed_;
  std::vector<std::shared_ptr<Frame>> opened_;                  // One for each depth.
  absl::flat_hash_map<std::pair<int, NodeId>, size_t> called_;  // By depth and target: its callers.
  absl::flat_hash_set<const Frame::Callers*> resumed_;
};

}  // namespace reprise::constraint
