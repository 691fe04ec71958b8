// The launches of op::LoraShrink and op::LoraExpand, with the conventions of kernels.h.
#pragma once

#include "kernels/cuda/kernels.h"

namespace reprise::cuda {

// All adapters' A, or all their B^T (kernels/lora.h).
struct LoraMatrices {
  const void* values;
  Encoding type;
  int width;
  const float* ranges;
};

struct LoraShrinkArgs {
  const DeviceStep* step;
  int max_rows;
  const float* x;
  LoraMatrices matrices;
  const float* scales;
  OutputRows out;
};
cudaError_t LoraShrink(const Queue& queue, const LoraShrinkArgs& args);

struct LoraExpandArgs {
  const DeviceStep* step;
  int max_rows;
  const float* y;
  InputRows shrunk;
  LoraMatrices matrices;
  OutputRows out;
};
cudaError_t LoraExpand(const Queue& queue, const LoraExpandArgs& args);

}  // namespace reprise::cuda
