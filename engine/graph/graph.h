// A graph is a list of ops over named slots. It is recorded once and replayed at every step.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/graph/ops.h"
#include "engine/graph/slot.h"

namespace reprise {

// The range of op indices, both ends included, during which a slot's contents are needed.
struct Lifetime {
  int first_op = 0;
  int last_op = 0;

  bool Overlaps(const Lifetime& other) const {
    return first_op <= other.last_op && other.first_op <= last_op;
  }
};

// Ops over slots, in the order in which they run. A hidden or scratch slot has one writer at most.
// Recorder builds a graph. Passes such as Fuse return a new graph: one in use is never modified.
struct Graph {
  std::string name;
  std::vector<Slot> slots;
  std::vector<Op> ops;

  const Slot& operator[](SlotId id) const { return slots[static_cast<size_t>(id)]; }
  int64_t width(SlotId id) const { return (*this)[id].shape.width; }

  // For passes. A Recorder checks what it declares, and this does not.
  SlotId Add(Slot slot);

  // Every slot of one kind, in the order in which they were declared.
  std::vector<SlotId> SlotsOf(SlotKind kind) const;
  // The indices of the ops that read a slot.
  std::vector<int> ReadersOf(SlotId id) const;
  // From the first op that touches a slot to the last. Empty if no op touches it.
  std::optional<Lifetime> LifetimeOf(SlotId id) const;
};

}  // namespace reprise
