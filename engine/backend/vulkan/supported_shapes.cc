#include "engine/backend/vulkan/supported_shapes.h"

#include <algorithm>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/backend/vulkan/lowering.h"
#include "engine/base/status.h"
#include "kernels/vulkan/interface.h"

namespace reprise::vulkan {
namespace {

// lavapipe silently ends a thread's loops after 65,535 iterations in all, and attention takes up to
// about 110 for each chunk.
constexpr int kMaxSoftwareContext = 1 << 16;
// A DeltaNet takes one iteration for each row of a sequence.
constexpr int kMaxSoftwareRecurrentRows = 1 << 15;

absl::Status CheckShape(const Card& card, const Graph& graph, const Op& plain,
                        const StepLimits& limits) {
  const auto need = [&](bool holds, std::string_view what, int64_t found) {
    if (holds) return absl::OkStatus();
    return absl::UnimplementedError(Cat("on vulkan, ", SignatureOf(plain).name, " needs ", what,
                                        "; found ", found, ". The cpu back end has no such limit"));
  };
  const auto need_vectors = [&](SlotId id) {
    return need(graph.width(id) % 4 == 0, "a width that is a multiple of 4", graph.width(id));
  };
  const auto need_head = [&](int64_t size) {
    return need(size % 32 == 0 && size <= kMaxHeadCapacity,
                Cat("a head size that is a multiple of 32, up to ", kMaxHeadCapacity), size);
  };
  if (const auto* embed = std::get_if<op::Embed>(&plain)) return need_vectors(embed->out);
  if (const auto* linear = std::get_if<op::Linear>(&plain)) return need_vectors(linear->x);
  if (const auto* route = std::get_if<op::Route>(&plain)) {
    const int64_t experts = graph.width(route->logits);
    return need(experts <= kMaxExperts, Cat("at most ", kMaxExperts, " experts"), experts);
  }
  if (const auto* experts = std::get_if<op::ExpertLinear>(&plain))
    return need_vectors(experts->weights);
  if (const auto* norm = std::get_if<op::RmsNorm>(&plain)) return need_vectors(norm->weight);
  if (const auto* rope = std::get_if<op::Rope>(&plain)) {
    return need_head(2 * graph.width(rope->frequencies));
  }
  if (const auto* write = std::get_if<op::KvWrite>(&plain)) {
    return need_head(graph.width(write->pool));
  }
  if (const auto* attention = std::get_if<op::Attention>(&plain)) {
    RETURN_IF_ERROR(need_head(graph.width(attention->pool)));
    return need(!card.is_software() || limits.context <= kMaxSoftwareContext,
                Cat("--max-context of at most ", kMaxSoftwareContext, " on a software driver"),
                limits.context);
  }
  if (std::holds_alternative<op::DeltaNet>(plain)) {
    return need(
        !card.is_software() || limits.rows <= kMaxSoftwareRecurrentRows,
        Cat("--max-batch-tokens of at most ", kMaxSoftwareRecurrentRows, " on a software driver"),
        limits.rows);
  }
  return absl::OkStatus();
}

absl::Status CheckRanges(const Card& card, const Graph& graph, const Op& op,
                         const StepLimits& limits) {
  const Signature signature = SignatureOf(op);
  int64_t bytes = WorkspaceBytes(graph, op, limits);
  for (const std::vector<SlotId>* ids : {&signature.reads, &signature.writes}) {
    for (const SlotId id : *ids) {
      if (graph[id].kind != SlotKind::kHidden && graph[id].kind != SlotKind::kScratch) continue;
      bytes = std::max(bytes, limits.BytesOf(graph[id]));
    }
  }
  if (bytes <= card.max_range_bytes()) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      Cat(signature.name, " needs a buffer of ", bytes, " bytes, and ", card.name(), " allows ",
          card.max_range_bytes(), "; lower --max-batch-tokens or --max-sequences"));
}

absl::Status CheckStatePool(const Card& card, const Slot& pool, const StepLimits& limits) {
  if (limits.BytesOf(pool) <= card.max_range_bytes()) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      Cat("the largest buffer that ", card.name(), " allows holds ",
          card.max_range_bytes() / EncodedBytes(Encoding::kF32, pool.shape.width),
          " of a recurrent layer's states, and ", limits.states, " were asked for"));
}

}  // namespace

absl::Status CheckSupported(const Card& card, const Graph& graph, const StepLimits& limits) {
  for (const SlotId pool : graph.SlotsOf(SlotKind::kStates)) {
    RETURN_IF_ERROR(CheckStatePool(card, graph[pool], limits));
  }
  for (const SlotId matrices : graph.SlotsOf(SlotKind::kPlainMatrix)) {
    if (limits.BytesOf(graph[matrices]) <= card.max_range_bytes()) continue;
    return absl::ResourceExhaustedError(Cat(graph[matrices].name, " needs a buffer of ",
                                            limits.BytesOf(graph[matrices]), " bytes, and ",
                                            card.name(), " allows ", card.max_range_bytes(),
                                            "; give --lora fewer adapters"));
  }
  for (const Op& op : graph.ops) {
    for (const Op& part : PartsOf(op)) RETURN_IF_ERROR(CheckShape(card, graph, part, limits));
    RETURN_IF_ERROR(CheckRanges(card, graph, op, limits));
  }
  return absl::OkStatus();
}

}  // namespace reprise::vulkan
