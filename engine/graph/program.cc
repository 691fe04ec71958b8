#include "engine/graph/program.h"

#include <algorithm>

#include "engine/base/status.h"

namespace reprise {
namespace {

// A slot that some op touches, and that therefore needs a binding.
struct Use {
  SlotId id;
  Lifetime lifetime;
  bool written;
};

std::vector<Use> UsesOf(const Graph& graph) {
  std::vector<SlotId> written;
  for (const Op& op : graph.ops) {
    std::ranges::copy(SignatureOf(op).writes, std::back_inserter(written));
  }
  std::vector<Use> uses;
  for (int i = 0; i < std::ssize(graph.slots); ++i) {
    const SlotId id{i};
    const std::optional<Lifetime> lifetime = graph.LifetimeOf(id);
    if (!lifetime || graph[id].kind == SlotKind::kRequest) continue;
    // Only scratch may be reused: everything else is needed before or after the replay too.
    const Lifetime always{0, static_cast<int>(graph.ops.size())};
    uses.push_back({id, graph[id].kind == SlotKind::kScratch ? *lifetime : always,
                    std::ranges::count(written, id) > 0});
  }
  return uses;
}

absl::Status CheckFit(const Slot& slot, const Binding& binding, const StepLimits& limits) {
  if (binding.buffer == nullptr) return InvalidArgument("it is not bound");
  const Buffer::Description& buffer = binding.buffer->description();
  const Buffer::Kind kind = slot.kind == SlotKind::kMatrix   ? Buffer::Kind::kMatrix
                            : slot.kind == SlotKind::kKvPool ? Buffer::Kind::kKvPool
                                                             : Buffer::Kind::kPlain;
  if (buffer.kind != kind) return InvalidArgument("it is bound to another kind of buffer");
  if (kind != Buffer::Kind::kPlain) {
    if (buffer.shape == slot.shape && binding.offset == 0) return absl::OkStatus();
    return InvalidArgument("it is bound to [", buffer.shape.rows, ", ", buffer.shape.width,
                           "] at offset ", binding.offset);
  }
  if (binding.offset < 0 || binding.offset % Binding::kAlignment != 0) {
    return InvalidArgument("offset ", binding.offset, " is not aligned");
  }
  if (binding.offset + limits.BytesOf(slot) > buffer.bytes) {
    return InvalidArgument("it needs ", limits.BytesOf(slot), " bytes, and has ",
                           buffer.bytes - binding.offset);
  }
  return absl::OkStatus();
}

absl::Status CheckReplay(const Graph& graph, const std::vector<Use>& uses, const Bindings& bindings,
                         const StepLimits& limits) {
  if (bindings.size() != graph.slots.size()) {
    return InvalidArgument("the bindings are for another graph");
  }
  for (const Use& use : uses) {
    const Slot& slot = graph[use.id];
    RETURN_IF_ERROR(
        WithContext(CheckFit(slot, bindings[use.id], limits), Cat(slot.name, ShapeText(slot))));
  }
  const auto end = [&](SlotId id) { return bindings[id].offset + limits.BytesOf(graph[id]); };
  for (const Use& writer : uses) {
    for (const Use& other : uses) {
      const Binding& a = bindings[writer.id];
      const Binding& b = bindings[other.id];
      if (writer.written && writer.id != other.id && writer.lifetime.Overlaps(other.lifetime) &&
          a.buffer == b.buffer && a.offset < end(other.id) && b.offset < end(writer.id)) {
        return InvalidArgument("writing ", graph[writer.id].name, " would overwrite ",
                               graph[other.id].name);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

int64_t StepLimits::RowsOf(const Slot& slot) const {
  return slot.extent == Extent::kBatch     ? rows
         : slot.extent == Extent::kOutputs ? outputs
         : slot.extent == Extent::kStates  ? states
                                           : slot.shape.rows;
}

int64_t StepLimits::BytesOf(const Slot& slot) const {
  return EncodedBytes(slot.encoding, RowsOf(slot) * slot.shape.width);
}

absl::Status CheckBindings(const Program& program) {
  std::vector<std::vector<Use>> uses(program.graphs.size());
  std::ranges::transform(program.graphs, uses.begin(), UsesOf);
  for (size_t i = 0; i < program.replays.size(); ++i) {
    const auto& [index, bindings] = program.replays[i];
    const Graph& graph = program.graphs[index];
    RETURN_IF_ERROR(WithContext(CheckReplay(graph, uses[index], bindings, program.limits),
                                Cat("replay ", i, " (", graph.name, ")")));
  }
  return absl::OkStatus();
}

}  // namespace reprise
