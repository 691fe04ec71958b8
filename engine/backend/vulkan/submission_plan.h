// Lays a program out as dispatches and barriers, in submissions of bounded work.
//
// A driver resets a card when one submission runs too long. amdgpu's limit is 2 s for each
// submission. Cutting a step changes no result, because a barrier also orders the work of earlier
// submissions, and workgroups do not depend on each other.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/backend/vulkan/lowering.h"
#include "kernels/device_step.h"

namespace reprise::vulkan {

// The most work that `card` is given in one submission, in the unit of Dispatch::workgroup_work.
int64_t SubmissionLimitOf(const Card& card);

// A step's attention for one geometry. Workgroup i takes one KV head of task i / kv_heads.
struct AttentionLoad {
  std::span<const AttentionTask> tasks;  // Longest first.
  int kv_heads = 0;

  int64_t workgroups() const { return std::ssize(tasks) * kv_heads; }
};

template <typename T>
using ByGeometry = std::array<T, kMaxAttentionGeometries>;

// The chunks of one attention op, summed over all its workgroups.
ByGeometry<int64_t> TotalChunksOf(const ByGeometry<AttentionLoad>& attention);

struct Submission {
  struct Command {
    bool follows_barrier;
    Dispatch dispatch;
  };

  // The Sample op's commands are apart, and run last, so that they can wait for a step's masks.
  std::vector<Command> body;
  std::vector<Command> tail;
  int64_t work = 0;
  // What `work` would grow by with each further chunk of attention.
  ByGeometry<int64_t> chunk_work = {};
};

// Plans every replay of `program` for one bucket, in at least one submission. A barrier goes before
// each op whose declared reads and writes conflict with those of an op since the last barrier. A
// dispatch of more than `work_limit` is cut into slices of its grid, so only a single workgroup can
// exceed the limit.
std::vector<Submission> PlanSubmissions(const Card& card, const Program& program,
                                        const RequestBuffers& request, const ChosenKernels& kernels,
                                        Bucket bucket, const ByGeometry<AttentionLoad>& attention,
                                        int64_t work_limit);

// The same for stages without attention, with a barrier before each.
std::vector<Submission> PlanInTurn(const Card& card, const Stages& stages, int64_t work_limit);

}  // namespace reprise::vulkan
