#include "engine/verify/rows.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "engine/base/status.h"

namespace reprise::verify {
namespace {

std::vector<SlotId> SlotsInUse(const Graph& graph, bool written) {
  const auto writes = [](const Op& op, SlotId id) {
    return std::ranges::count(SignatureOf(op).writes, id) > 0;
  };
  std::vector<SlotId> slots = graph.SlotsOf(SlotKind::kHidden);
  std::erase_if(slots, [&](SlotId id) {
    const std::optional<Lifetime> lifetime = graph.LifetimeOf(id);
    return !lifetime || writes(graph.ops[lifetime->first_op], id) != written;
  });
  for (const SlotId id : graph.SlotsOf(SlotKind::kStates)) {
    if (graph.LifetimeOf(id)) slots.push_back(id);
  }
  return slots;
}

}  // namespace

Rows RandomRows(Random& random, int64_t count, int64_t width) {
  constexpr float kSizes[] = {1, 2, 0.5};
  Rows rows(count, width);
  for (int64_t r = 0; r < count; ++r) {
    for (float& value : rows[r]) {
      value = r % 2 == 0 ? (random.Below(257) - 128) / 128.0F : random.Signed();
      value *= kSizes[r % std::size(kSizes)];
    }
  }
  return rows;
}

std::vector<SlotId> InputsOf(const Graph& graph) { return SlotsInUse(graph, false); }
std::vector<SlotId> OutputsOf(const Graph& graph) { return SlotsInUse(graph, true); }

int64_t LiveRows(const Slot& slot, const StepBatch& batch) {
  if (slot.extent == Extent::kBatch) return batch.rows();
  if (slot.extent == Extent::kOutputs) return std::ssize(batch.outputs);
  int32_t last = StateUse::kNone;
  for (const StateUse& use : batch.state_uses)
    last = std::max({last, use.source, use.target, use.snapshot});
  return last + 1;
}

SlotRows RandomInputs(Random& random, const Graph& graph, const StepBatch& batch) {
  SlotRows inputs;
  for (const SlotId id : InputsOf(graph)) {
    inputs[id] = RandomRows(random, LiveRows(graph[id], batch), graph.width(id));
  }
  return inputs;
}

WeightSource WeightInMemory(Shape shape, Encoding encoding, std::vector<std::byte> bytes) {
  WeightSource weight{.shape = shape, .encoding = encoding};
  weight.read = [shared = std::make_shared<std::vector<std::byte>>(std::move(bytes)),
                 size = weight.row_bytes()](int64_t first, int64_t count, std::byte* out) {
    std::copy_n(shared->begin() + first * size, count * size, out);
    return absl::OkStatus();
  };
  return weight;
}

WeightSource ToWeight(const Rows& rows, Encoding encoding) {
  const int64_t row_bytes = EncodedBytes(encoding, rows.width);
  std::vector<std::byte> bytes(rows.count * row_bytes);
  for (int64_t r = 0; r < rows.count; ++r) Encode(encoding, rows[r], &bytes[r * row_bytes]);
  return WeightInMemory({rows.count, rows.width}, encoding, std::move(bytes));
}

absl::StatusOr<Rows> ToRows(const WeightSource& weight) {
  std::vector<std::byte> bytes(weight.bytes());
  RETURN_IF_ERROR(weight.read(0, weight.shape.rows, bytes.data()));
  Rows rows(weight.shape.rows, weight.shape.width);
  DecodeRows(weight.encoding, rows.width, bytes.data(), rows.values);
  return rows;
}

}  // namespace reprise::verify
