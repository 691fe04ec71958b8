// Shares a step's attention among the device's blocks. No choice made here changes a result.
#pragma once

#include <vector>

#include "engine/backend/step_batch.h"
#include "engine/graph/program.h"
#include "kernels/cuda/device_step.h"

namespace reprise::cuda {

struct AttentionGeometry {
  int kv_heads = 0;  // 0 if the program has no attention.
  int group = 0;     // Query heads to a KV head.
  int blocks = 0;

  bool operator==(const AttentionGeometry&) const = default;
};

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

}  // namespace reprise::cuda
