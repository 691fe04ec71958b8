// Divides a step's attention into tasks for the device's blocks (Vulkan's workgroups).
// kernels/device_step.h defines tasks and partials. The plan affects only speed, never a result.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/program.h"
#include "engine/graph/step_batch.h"
#include "kernels/device_step.h"

namespace reprise {

struct AttentionGeometry {
  int kv_heads = 0;                 // 0 if the program has no attention.
  int group = 0;                    // Query heads per KV head.
  int blocks = 0;                   // How many the device runs at once.
  int task_queries = kTaskQueries;  // The most queries in one task.
  int window = 0;                   // The widest sliding window. 0 if any op has none.
};

// One list of tasks serves every attention op of a step, so they must all have the same heads.
absl::StatusOr<AttentionGeometry> GeometryOf(std::span<const Graph> graphs, int blocks,
                                             int task_queries = kTaskQueries);

inline int ChunksOf(const AttentionTask& task) { return task.end_chunk - task.first_chunk; }

struct AttentionPlan {
  std::vector<AttentionTask> tasks;
  std::vector<FoldTask> folds;
};

// Upper bounds for one step. A sequence whose split would exceed them is left in one task.
int MaxPartials(const StepLimits& limits);
int MaxFolds(int rows);
int MaxAttentionTasks(const AttentionGeometry& geometry, const StepLimits& limits);

// Replaces the contents of `plan`.
void PlanAttention(const AttentionGeometry& geometry, const StepLimits& limits,
                   const StepBatch& batch, AttentionPlan& plan);

}  // namespace reprise
