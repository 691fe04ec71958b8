// Runs a program's steps on the CPU.
#pragma once

#include <cstdint>
#include <queue>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/cpu/plan.h"

namespace reprise::cpu {

// The thread that submits a step works on it too, so the step is over when Submit returns.
class CpuExecutable : public Executable {
 public:
  CpuExecutable(const Program& program, const Kernels& kernels, ThreadPool& pool);

  absl::Status Submit(const StepBatch& batch) override;
  absl::StatusOr<std::vector<SampledToken>> Wait() override;

 private:
  void ResolveRows(const StepBatch& batch);

  ThreadPool& pool_;
  std::vector<Launch> launches_;
  std::vector<int32_t> tokens_;
  std::vector<RowPlace> places_;
  std::vector<SampledToken> samples_;  // The latest step's samples.
  std::queue<std::vector<SampledToken>> in_flight_;
};

}  // namespace reprise::cpu
