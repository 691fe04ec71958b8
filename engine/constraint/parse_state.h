// Where an answer stands in its grammar: every way to read it so far.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/constraint/grammar.h"
#include "engine/constraint/text_set.h"

namespace reprise {
namespace constraint {

// What a container holds that may not come again. It follows from the container's text, so paths
// that have the same body and frame have equal contents.
struct Contents {
  absl::InlinedVector<uint64_t, 2> claims;  // Bits.
  TextSet values;                           // Canonical, as in distinct_values.h.
  std::string decoded;                      // Of the value that is being read as new.
  bool lacks_a_value = false;               // A mask has skipped over one.

  bool IsClaimed(int32_t number) const;
  void Claim(int32_t number);
  int64_t bytes() const;
};

struct Frame;

// One way to read the answer so far.
struct ParsePath {
  NodeId node = 0;
  Cursor cursor;  // In the node's lexeme.
  // The rest is of the innermost container. Outside all, there is no frame.
  int32_t count = 0;
  int32_t stage = 0;
  std::shared_ptr<const Frame> frame;
  std::shared_ptr<const Contents> held;  // Null while the contents are empty.

  const Contents& contents() const;

  bool operator==(const ParsePath&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const ParsePath& path) {
    return H::combine(std::move(hash), path.node, path.cursor, path.count, path.held.get(),
                      path.frame.get());
  }
};

// An open container. All paths that open one at the same place in the text and the same depth share
// the frame, whichever bodies they read it with. So a schema that is both recursive and ambiguous
// costs each level a path for each body, and not one for each pair of a body and a caller.
struct Frame {
  // The paths that wait at a kCall with this target.
  struct Callers {
    NodeId target = 0;
    std::vector<ParsePath> paths;
  };

  int depth = 0;
  std::vector<Callers> callers;
  bool needs_transcript = false;  // This container, or one around it, may have to be new.
  size_t transcript_start = 0;
  int64_t bytes = 0;  // With the frames around it.
};

}  // namespace constraint

struct Position {
  std::vector<constraint::ParsePath> paths;  // Each waits for a byte or a token.
  bool may_end = false;
  // The last bytes of the answer, while any frame needs them.
  std::string transcript;
  // These are for masks, which skip over the start of many tokens at once. If what was skipped may
  // matter, the position is unsure, and tells nothing.
  bool has_skipped_text = false;
  bool is_unsure = false;

  bool is_dead() const { return paths.empty() && !may_end && !is_unsure; }
  // With its frames and contents.
  int64_t bytes() const;

  bool operator==(const Position&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Position& position) {
    return H::combine(std::move(hash), position.paths, position.may_end, position.transcript);
  }
};

}  // namespace reprise
