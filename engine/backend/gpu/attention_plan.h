// Shares a step's attention among the device's blocks. No choice made here changes a result.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/program.h"
#include "engine/graph/step_batch.h"
#include "kernels/device_step.h"

namespace reprise {

struct AttentionGeometry {
  int kv_heads = 0;  // 0 if the program has no attention.
  int group = 0;     // Query heads to a KV head.
  int blocks = 0;
  int task_queries = kTaskQueries;  // The most that one task gets.
  int window = 0;                   // The widest of any attention op. 0 if one has none.
};

// One list of tasks serves every attention op of a step, so they must all have the same heads.
absl::StatusOr<AttentionGeometry> GeometryOf(std::span<const Graph> graphs, int blocks,
                                             int task_queries = kTaskQueries);

struct AttentionPlan {
  std::vector<AttentionTask> tasks;
  std::vector<FoldTask> folds;
};

// What one step can need. Sequences that find no room to be split are done whole.
int MaxPartials(const StepLimits& limits);
int MaxFolds(int rows);
int MaxAttentionTasks(const AttentionGeometry& geometry, const StepLimits& limits);

// Replaces the contents of `plan`.
void PlanAttention(const AttentionGeometry& geometry, const StepLimits& limits,
                   const StepBatch& batch, AttentionPlan& plan);

}  // namespace reprise
