#include "engine/graph/graph.h"

#include <algorithm>
#include <utility>

namespace reprise {

SlotId Graph::Add(Slot slot) {
  slots.push_back(std::move(slot));
  return static_cast<SlotId>(slots.size() - 1);
}

std::vector<SlotId> Graph::SlotsOf(SlotKind kind) const {
  std::vector<SlotId> found;
  for (int i = 0; i < std::ssize(slots); ++i) {
    if (slots[i].kind == kind) found.push_back(SlotId{i});
  }
  return found;
}

std::vector<int> Graph::ReadersOf(SlotId id) const {
  std::vector<int> readers;
  for (int i = 0; i < std::ssize(ops); ++i) {
    if (std::ranges::count(SignatureOf(ops[i]).reads, id) > 0) readers.push_back(i);
  }
  return readers;
}

std::optional<Lifetime> Graph::LifetimeOf(SlotId id) const {
  std::optional<Lifetime> lifetime;
  for (int i = 0; i < std::ssize(ops); ++i) {
    const Signature signature = SignatureOf(ops[i]);
    if (std::ranges::count(signature.reads, id) + std::ranges::count(signature.writes, id) > 0) {
      lifetime = Lifetime{lifetime ? lifetime->first_op : i, i};
    }
  }
  return lifetime;
}

}  // namespace reprise
