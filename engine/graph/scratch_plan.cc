#include "engine/graph/scratch_plan.h"

#include <algorithm>
#include <utility>

#include "kernels/arithmetic.h"

namespace reprise {
namespace {

using Placement = ScratchPlan::Placement;

// The lowest offset at which `next` overlaps no slot in `placed` that is live at the same time.
int64_t FirstFit(std::vector<Placement> placed, const Placement& next) {
  std::ranges::sort(placed, {}, &Placement::offset);
  int64_t offset = 0;
  for (const Placement& other : placed) {
    if (!other.lifetime.Overlaps(next.lifetime)) continue;
    if (offset + next.bytes <= other.offset) break;
    offset = std::max(offset, other.offset + other.bytes);
  }
  return offset;
}

}  // namespace

ScratchPlan PlanScratch(const Graph& graph, const StepLimits& limits) {
  std::vector<Placement> wanted;
  for (const SlotId id : graph.SlotsOf(SlotKind::kScratch)) {
    if (const std::optional<Lifetime> lifetime = graph.LifetimeOf(id)) {
      wanted.push_back({.slot = id,
                        .lifetime = *lifetime,
                        .bytes = RoundUp(limits.BytesOf(graph[id]), Binding::kAlignment)});
    }
  }
  // Largest first, so that small slots fill the gaps.
  std::ranges::sort(wanted, {}, [](const Placement& p) { return std::pair(-p.bytes, p.slot); });
  ScratchPlan plan;
  for (Placement& placement : wanted) {
    placement.offset = FirstFit(plan.placements, placement);
    plan.bytes = std::max(plan.bytes, placement.offset + placement.bytes);
    plan.placements.push_back(placement);
  }
  std::ranges::sort(plan.placements, {}, &Placement::slot);
  return plan;
}

}  // namespace reprise
