// The kernels that check whether two others give the same bits: they make test inputs, and hash the
// results.
#include "kernels/cuda/fp8_cache.cuh"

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

// A block fills one head's keys, or its values, in one page.
__global__ void __launch_bounds__(kThreads) ProbePoolKernel(const __grid_constant__ KvPool pool) {
  WaitForPreviousKernel();
  const KvPool::Fp8Page page =
      pool.PageOfFp8(blockIdx.x, blockIdx.y / 2, static_cast<KvPool::Half>(blockIdx.y % 2));
  const int codes = kPagePositions * pool.head_size;
  for (int i = threadIdx.x; i < codes; i += kThreads) {
    const uint64_t bits = MixBits((int64_t{blockIdx.x} * 2 * pool.heads + blockIdx.y) * codes + i);
    static_cast<uint8_t*>(page.codes)[i] = bits;
    if (i < kPagePositions) page.scales[i] = StoredFp8Scale(1.0F / (8 << (bits >> 62)));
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

cudaError_t MakeFp8ProbePool(const Queue& queue, const KvPool& pool) {
  return Launch(queue, ProbePoolKernel, dim3(pool.pages, 2 * pool.heads), kThreads, 0, pool);
}

cudaError_t AddDigest(const Queue& queue, const DigestArgs& args) {
  return Launch(queue, DigestKernel, dim3(4 * queue.multiprocessors), kThreads, 0, args);
}

}  // namespace reprise::cuda
