// Writes a StepBatch as the DeviceStep that the kernels read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/backend/gpu/attention_plan.h"

namespace reprise {

// Whether the program's steps give samples.
bool HasSample(const Program& program);

class StepPacker {
 public:
  StepPacker(const StepLimits& limits, const AttentionGeometry& geometry)
      : limits_(limits), geometry_(geometry) {}

  // The size of the largest step within the limits.
  int64_t MaxBytes() const;

  // `step` brings the sample arrays. Returns how many bytes of `staging` are in use.
  int64_t Pack(const StepBatch& batch, DeviceStep step, std::byte* staging);

 private:
  StepLimits limits_;
  AttentionGeometry geometry_;
  // Kept between steps for their capacity.
  std::vector<StepRow> rows_;
  std::vector<StepOutput> outputs_;
  AttentionPlan attention_;
};

}  // namespace reprise
