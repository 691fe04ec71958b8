// Runs a program's steps on the CPU.
#pragma once

#include <cstdint>
#include <queue>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/cpu/plan.h"

namespace reprise::cpu {

// The thread that submits a step works on it too, so each part is over when its call returns.
class CpuExecutable : public Executable {
 public:
  CpuExecutable(const Program& program, const Kernels& kernels, KvCacheType kv_cache_type,
                ThreadPool& pool);

  absl::Status SubmitBody(const StepBatch& batch) override;
  absl::Status SubmitTail(const StepBatch& batch) override;
  absl::StatusOr<std::vector<SampledToken>> Wait() override;

 private:
  void ResolveRows(const StepBatch& batch);
  void Run(const std::vector<Launch>& launches, const StepBatch& batch);

  ThreadPool& pool_;
  Launches launches_;
  std::vector<int32_t> tokens_;
  std::vector<RowPlace> places_;
  std::vector<SampledToken> samples_;  // The latest step's samples.
  std::queue<std::vector<SampledToken>> in_flight_;
};

}  // namespace reprise::cpu
