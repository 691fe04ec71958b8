// The kernels that check whether two matmuls give the same bits: one makes test inputs, and one
// hashes the results.
#include "kernels/cuda/common.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    ProbeRowsKernel(const __grid_constant__ ProbeRowsArgs args) {
  WaitForPreviousKernel();
  const int row = blockIdx.x;
  const int depth = args.out.width;
  const int64_t first_weight = int64_t{row % args.weight_rows} * depth;
  for (int i = threadIdx.x; i < depth; i += kThreads) {
    const uint64_t bits = MixBits(int64_t{row} * depth + i);
    const float size = (1.0F + (bits & 1023) / 1024.0F) * (1 << (bits >> 10) % 12) / 64.0F;
    const bool negative = args.weight == nullptr
                              ? bits >> 63 != 0
                              : (args.weight[first_weight + i] >> 15 != 0) != (i >= depth / 2);
    Store(args.out, row, i, negative ? -size : size);
  }
}

// The digest is a sum of integers, so the order of the atomic additions does not matter.
__global__ void __launch_bounds__(kThreads) DigestKernel(const __grid_constant__ DigestArgs args) {
  WaitForPreviousKernel();
  const int64_t stride = int64_t{gridDim.x} * kThreads;
  uint64_t sum = 0;
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < args.count; i += stride) {
    sum += MixBits(MixBits(args.salt + i) ^ args.values[i]);
  }
  sum = WarpReduce(sum, Plus());
  if (Lane() == 0) atomicAdd(reinterpret_cast<unsigned long long*>(args.digest), sum);
}

}  // namespace

bool HasHopperCode() {
#ifdef REPRISE_NO_HOPPER_CODE
  return false;
#else
  return true;
#endif
}

cudaError_t MakeProbeRows(const Queue& queue, const ProbeRowsArgs& args) {
  return Launch(queue, ProbeRowsKernel, dim3(args.rows), kThreads, 0, args);
}

cudaError_t AddDigest(const Queue& queue, const DigestArgs& args) {
  return Launch(queue, DigestKernel, dim3(4 * queue.multiprocessors), kThreads, 0, args);
}

}  // namespace reprise::cuda
