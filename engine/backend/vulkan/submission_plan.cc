#include "engine/backend/vulkan/submission_plan.h"

#include <algorithm>
#include <utility>

#include "engine/backend/gpu/attention_plan.h"
#include "kernels/arithmetic.h"

namespace reprise::vulkan {
namespace {

// About half a second on a small discrete card of 1.2 TFLOP/s, if the shaders reach a third of
// that.
constexpr int64_t kMaxWork = 200'000'000'000;
// An AMD compute unit does 128 operations a cycle, so at 1 GHz this is a 50th of what it can do in
// amdgpu's 2 s.
constexpr int64_t kWorkPerComputeUnit = 5'000'000'000;
// An integrated card that does not report its size may be one of the smallest.
constexpr int kAssumedIntegratedUnits = 8;

struct Access {
  Range range;
  bool writes;
};

bool Binds(const Stages& stages, const Range& memory) {
  for (const Stage& stage : stages) {
    for (const Dispatch& dispatch : stage) {
      for (const Range& bound : dispatch.buffers) {
        if (bound.Overlaps(memory)) return true;
      }
    }
  }
  return false;
}

// The memory that `op` reads and writes. Weights are left out because they never change, and the
// request's buffers because the copies that fill them have their own barriers. Those barriers also
// make a step wait for the KV cache and the states that the step before wrote.
std::vector<Access> AccessesOf(const ReplayContext& context, const Op& op, const Stages& stages) {
  std::vector<Access> accesses;
  if (const Range workspace = WorkspaceOf(context, op); Binds(stages, workspace)) {
    accesses.push_back({workspace, true});
  }
  const auto add = [&](std::span<const SlotId> ids, bool writes) {
    for (const SlotId id : ids) {
      const SlotKind kind = context.graph[id].kind;
      if (kind == SlotKind::kHidden || kind == SlotKind::kScratch || kind == SlotKind::kKvPool ||
          kind == SlotKind::kStates) {
        accesses.push_back({context.RangeOf(id), writes});
      }
    }
  };
  const Signature signature = SignatureOf(op);
  add(signature.reads, false);
  add(signature.writes, true);
  return accesses;
}

class Planner {
 public:
  Planner(const Card& card, const ByGeometry<AttentionLoad>& attention, int64_t work_limit)
      : card_(card),
        attention_(attention),
        total_chunks_(TotalChunksOf(attention)),
        work_limit_(work_limit) {}

  void Add(const ReplayContext& context, const Op& op, const ChosenKernels& kernels) {
    const Stages stages = Lower(context, op, kernels);
    const std::vector<Access> accesses = AccessesOf(context, op, stages);
    is_in_tail_ |= std::holds_alternative<op::Sample>(op);
    // Each stage is taken to make all of the op's accesses, which also puts a barrier between the
    // stages of one op.
    for (const Stage& stage : stages) {
      Add(stage, std::ranges::any_of(accesses, [&](const Access& next) { return MustWait(next); }));
      recent_accesses_.insert(recent_accesses_.end(), accesses.begin(), accesses.end());
    }
  }

  void Add(const Stage& stage, bool after_barrier) {
    if (after_barrier) {
      needs_barrier_ = true;
      recent_accesses_.clear();
    }
    for (const Dispatch& dispatch : stage) {
      const int64_t work = dispatch.workgroups * dispatch.workgroup_work +
                           total_chunks_[dispatch.geometry] * dispatch.chunk_work;
      work <= work_limit_ ? Append(dispatch, work) : AppendInSlices(dispatch);
    }
  }

  std::vector<Submission> Finish() && { return std::move(submissions_); }

 private:
  bool MustWait(const Access& next) const {
    return std::ranges::any_of(recent_accesses_, [&](const Access& earlier) {
      return (earlier.writes || next.writes) && earlier.range.Overlaps(next.range);
    });
  }

  void Append(const Dispatch& dispatch, int64_t work) {
    const Submission& open = submissions_.back();
    const bool is_empty = open.body.empty() && open.tail.empty();
    if (!is_empty && open.work + work > work_limit_) submissions_.emplace_back();
    Submission& last = submissions_.back();
    (is_in_tail_ ? last.tail : last.body)
        .push_back({std::exchange(needs_barrier_, false), dispatch});
    last.work += work;
    last.chunk_work[dispatch.geometry] += dispatch.chunk_work;
  }

  // A slice is a single line of workgroups, because a wrapped grid would run into the next slice.
  void AppendInSlices(Dispatch slice) {
    const bool is_attention = slice.chunk_work > 0;
    const AttentionLoad& load = attention_[slice.geometry];
    const int64_t end = is_attention ? load.workgroups() : slice.workgroups;
    slice.grid.reset();
    for (int64_t first = 0; first < end; first += slice.workgroups) {
      // No later workgroup of attention has more work than the slice's first.
      const int64_t workgroup_work =
          is_attention ? slice.chunk_work * ChunksOf(load.tasks[first / load.kv_heads])
                       : std::max(slice.workgroup_work, slice.peak_workgroup_work);
      const int64_t most = std::clamp<int64_t>(work_limit_ / workgroup_work, 1,
                                               card_.limits().maxComputeWorkGroupCount[0]);
      // Make the slices equal, because a small last one would leave most of the card idle.
      slice.workgroups = CeilDiv(end - first, CeilDiv(end - first, most));
      slice.constants.first_workgroup = static_cast<uint32_t>(first);
      needs_barrier_ |= first > 0;  // Every slice binds the whole result for writing.
      Append(slice, slice.workgroups * workgroup_work);
    }
  }

  const Card& card_;
  const ByGeometry<AttentionLoad>& attention_;
  const ByGeometry<int64_t> total_chunks_;
  const int64_t work_limit_;
  std::vector<Submission> submissions_ = {Submission()};
  std::vector<Access> recent_accesses_;  // The accesses since the last barrier between ops.
  bool needs_barrier_ = false;           // Before the next dispatch.
  bool is_in_tail_ = false;
};

}  // namespace

int64_t SubmissionLimitOf(const Card& card) {
  if (card.compute_units > 0) return std::min(kMaxWork, card.compute_units * kWorkPerComputeUnit);
  return card.is_integrated() ? kAssumedIntegratedUnits * kWorkPerComputeUnit : kMaxWork;
}

ByGeometry<int64_t> TotalChunksOf(const ByGeometry<AttentionLoad>& attention) {
  ByGeometry<int64_t> totals;
  std::ranges::transform(attention, totals.begin(), [](const AttentionLoad& load) {
    int64_t chunks = 0;
    for (const AttentionTask& task : load.tasks) chunks += ChunksOf(task);
    return chunks * load.kv_heads;
  });
  return totals;
}

std::vector<Submission> PlanSubmissions(const Card& card, const Program& program,
                                        const RequestBuffers& request, const ChosenKernels& kernels,
                                        Bucket bucket, const ByGeometry<AttentionLoad>& attention,
                                        int64_t work_limit) {
  Planner planner(card, attention, work_limit);
  for (const auto& [graph, bindings] : program.replays) {
    const ReplayContext context = {card, program, program.graphs[graph], bindings, request, bucket};
    for (const Op& op : context.graph.ops) planner.Add(context, op, kernels);
  }
  return std::move(planner).Finish();
}

std::vector<Submission> PlanInTurn(const Card& card, const Stages& stages, int64_t work_limit) {
  const ByGeometry<AttentionLoad> no_attention = {};
  Planner planner(card, no_attention, work_limit);
  for (const Stage& stage : stages) planner.Add(stage, /*after_barrier=*/true);
  return std::move(planner).Finish();
}

}  // namespace reprise::vulkan
