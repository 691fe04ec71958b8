// The two products of an adapter (kernels/lora.h). Every row may have another adapter, so a block
// takes one row. Rows that share an adapter find its weights in the L2 cache.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/lora.h"
#include "kernels/lora.h"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlockRanks = 4;  // Of a LoraShrink's block, which then reads `x` a quarter as often.

template <Encoding kType>
__global__ void __launch_bounds__(kThreads)
    ShrinkKernel(const __grid_constant__ LoraShrinkArgs args) {
  ReleaseNextKernel();
  WaitForPreviousKernel();
  const DeviceStep& step = *args.step;
  const int row = blockIdx.x;
  if (row >= step.rows.count) return;
  const LoraRange range = LoraRange::Of(args.matrices.ranges, step[step.rows][row].adapter);
  const int first = blockIdx.y * kBlockRanks;
  const int64_t depth = args.matrices.width;

  float sums[kBlockRanks] = {};
  if (first < range.rank) {
#pragma unroll 4
    for (int column = threadIdx.x; column < depth; column += kThreads) {
      const float x = args.x[row * depth + column];
#pragma unroll
      for (int i = 0; i < kBlockRanks; ++i) {
        const int64_t matrix_row = range.first_row + min(first + i, range.rank - 1);
        sums[i] =
            fmaf(x, LoadWeight(args.matrices.values, kType, matrix_row * depth + column), sums[i]);
      }
    }
#pragma unroll
    for (float& sum : sums) sum = BlockReduce<kThreads>(sum, Plus(), SharedMemory<float>());
  }
  if (threadIdx.x != 0) return;
#pragma unroll
  for (int i = 0; i < kBlockRanks; ++i) {
    const int rank = first + i;
    const float value = rank < range.rank ? args.scales[range.first_row + rank] * sums[i] : 0;
    if (rank < args.out.width) Store(args.out, row, rank, value);
  }
}

template <Encoding kType>
__global__ void __launch_bounds__(kThreads)
    ExpandKernel(const __grid_constant__ LoraExpandArgs args) {
  ReleaseNextKernel();
  WaitForPreviousKernel();
  const DeviceStep& step = *args.step;
  const int row = blockIdx.x;
  const int column = blockIdx.y * kThreads + threadIdx.x;
  const int64_t width = args.out.width;
  if (row >= step.rows.count || column >= width) return;
  const LoraRange range = LoraRange::Of(args.matrices.ranges, step[step.rows][row].adapter);
  float sum = args.y[row * width + column];
#pragma unroll 8
  for (int i = 0; i < range.rank; ++i) {
    const float weight =
        LoadWeight(args.matrices.values, kType, (range.first_row + i) * width + column);
    sum = fmaf(args.shrunk.At(row, range.first_value + i), weight, sum);
  }
  Store(args.out, row, column, sum);
}

}  // namespace

cudaError_t LoraShrink(const Queue& queue, const LoraShrinkArgs& args) {
  const Encoding type = args.matrices.type;
  const auto kernel = type == Encoding::kBf16  ? ShrinkKernel<Encoding::kBf16>
                      : type == Encoding::kF16 ? ShrinkKernel<Encoding::kF16>
                                               : ShrinkKernel<Encoding::kF32>;
  return Launch(queue, kernel, dim3(args.max_rows, CountTiles(args.out.width, kBlockRanks)),
                kThreads, kThreads / kWarpSize * sizeof(float), args);
}

cudaError_t LoraExpand(const Queue& queue, const LoraExpandArgs& args) {
  const Encoding type = args.matrices.type;
  const auto kernel = type == Encoding::kBf16  ? ExpandKernel<Encoding::kBf16>
                      : type == Encoding::kF16 ? ExpandKernel<Encoding::kF16>
                                               : ExpandKernel<Encoding::kF32>;
  return Launch(queue, kernel, dim3(args.max_rows, CountTiles(args.out.width, kThreads)), kThreads,
                0, args);
}

}  // namespace reprise::cuda
