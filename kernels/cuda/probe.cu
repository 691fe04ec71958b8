// The kernels with which a cuBLASLt algorithm is held against Matmul.
#include "kernels/cuda/common.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    ProbeRowsKernel(const __grid_constant__ ProbeRowsArgs args) {
  WaitForPreviousKernel();
  const int row = blockIdx.x;
  const int depth = args.out.width;
  const uint16_t* weight = args.weight + int64_t{row % args.weight_rows} * depth;
  for (int i = threadIdx.x; i < depth; i += kThreads) {
    const uint64_t bits = MixBits(int64_t{row} * depth + i);
    const float size = (1.0F + (bits & 1023) / 1024.0F) * (1 << (bits >> 10) % 12) / 64.0F;
    const bool negative = (weight[i] >> 15 != 0) != (i >= depth / 2);
    Store(args.out, row, i, negative ? -size : size);
  }
}

__global__ void __launch_bounds__(kThreads)
    CompareKernel(const __grid_constant__ CompareArgs args) {
  WaitForPreviousKernel();
  const int64_t stride = int64_t{gridDim.x} * kThreads;
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < args.count; i += stride) {
    if (args.a[i] != args.b[i]) *args.differs = 1;
  }
}

}  // namespace

cudaError_t MakeProbeRows(const Queue& queue, const ProbeRowsArgs& args) {
  return Launch(queue, ProbeRowsKernel, dim3(args.rows), kThreads, 0, args);
}

cudaError_t Compare(const Queue& queue, const CompareArgs& args) {
  return Launch(queue, CompareKernel, dim3(8 * queue.multiprocessors), kThreads, 0, args);
}

}  // namespace reprise::cuda
