// The parser's state after a prefix of an answer. A grammar may be ambiguous, so the state has
// every parse of that prefix.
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

// The members and values that an open container has had, and may not have again. They follow from
// the container's text, so parse paths with the same body and frame have equal contents.
struct ContainerContents {
  absl::InlinedVector<uint64_t, 2> seen_members;  // A bit set, by Node::number.
  TextSet values;                                 // Canonical texts, as in distinct_values.h.
  std::string decoded;             // The decoded text so far of a value that must be unique.
  bool has_skipped_value = false;  // `values` lacks one that a mask skipped over.

  bool HasSeen(int32_t number) const;
  void MarkSeen(int32_t number);
  int64_t bytes() const;
};

struct Frame;

// One parse of the answer so far.
struct ParsePath {
  NodeId node = 0;
  Cursor cursor;  // In the node's lexeme.
  // The fields below describe the innermost open container. Node explains the count and the stage.
  int32_t count = 0;
  int32_t stage = 0;
  std::shared_ptr<const Frame> frame;                        // Null outside any container.
  std::shared_ptr<const ContainerContents> shared_contents;  // Null while empty.

  const ContainerContents& contents() const;

  bool operator==(const ParsePath&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const ParsePath& path) {
    return H::combine(std::move(hash), path.node, path.cursor, path.count,
                      path.shared_contents.get(), path.frame.get());
  }
};

// An open container: a node of a graph-structured stack, as in a GLR parser. All paths that open a
// container at the same offset in the text and the same depth share one frame, whichever body they
// parse it with. So with a schema that is both recursive and ambiguous, a level of nesting costs
// one path for each body, instead of one for each pair of a body and a caller.
struct Frame {
  // The paths that wait at a kCall with this target.
  struct Callers {
    NodeId target = 0;
    std::vector<ParsePath> paths;
  };

  int depth = 0;
  std::vector<Callers> callers;
  // This container, or one around it, may have to be unique, so its text must be recorded.
  bool needs_transcript = false;
  size_t transcript_start = 0;  // The container's offset in ParseState::transcript.
  int64_t bytes = 0;            // Including the enclosing frames.
};

}  // namespace constraint

struct ParseState {
  std::vector<constraint::ParsePath> paths;  // Each waits for a byte or a token.
  bool may_end = false;
  // The answer's latest bytes, recorded for as long as some path's frame has `needs_transcript`.
  std::string transcript;
  // Only while a mask is made: the state was reached by IncrementalParser::AfterLexemes, which
  // skips the first bytes of many tokens at once.
  bool has_skipped_text = false;
  // The skipped bytes may matter, so the state says nothing about which tokens are allowed.
  bool is_unsure = false;

  bool is_dead() const { return paths.empty() && !may_end && !is_unsure; }
  // The state's memory, including its frames and their contents.
  int64_t bytes() const;

  bool operator==(const ParseState&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const ParseState& state) {
    return H::combine(std::move(hash), state.paths, state.may_end, state.transcript);
  }
};

}  // namespace reprise
