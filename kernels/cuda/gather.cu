// The kernels that copy selected values: embedding lookup, gathering the rows to be sampled,
// reordering columns, and moving rows to the next position. In all but the last, a block copies a
// row.
#include "kernels/cuda/common.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 512;

// A thread has only a few values to copy, so it issues several loads before its first store, to
// hide their latency.
template <typename Load>
__device__ void CopyRow(const OutputRows& out, int row, Load load) {
  constexpr int kBatch = 8;
  for (int first = threadIdx.x; first < out.width; first += kBatch * kThreads) {
    float values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) values[i] = load(min(first + i * kThreads, out.width - 1));
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * kThreads < out.width) Store(out, row, first + i * kThreads, values[i]);
    }
  }
}

__global__ void __launch_bounds__(kThreads) EmbedKernel(const __grid_constant__ EmbedArgs args) {
  ReleaseNextKernel();
  WaitForPreviousKernel();
  const DeviceStep& step = *args.step;
  const int row = blockIdx.x;
  if (row >= step.rows.count) return;
  const int64_t start = int64_t{step.TokenOf(step[step.rows][row])} * args.out.width;
  CopyRow(args.out, row, [&](int i) { return LoadWeight(args.table, args.table_type, start + i); });
}

__global__ void __launch_bounds__(kThreads)
    GatherOutputsKernel(const __grid_constant__ GatherOutputsArgs args) {
  ReleaseNextKernel();
  WaitForPreviousKernel();
  const DeviceStep& step = *args.step;
  const int output = blockIdx.x;
  if (output >= step.outputs.count) return;
  const float* x = args.x + int64_t{step[step.outputs][output].row} * args.out.width;
  CopyRow(args.out, output, [&](int i) { return x[i]; });
}

__global__ void __launch_bounds__(kThreads)
    PermuteKernel(const __grid_constant__ PermuteArgs args) {
  ReleaseNextKernel();
  WaitForPreviousKernel();
  const int choice = blockIdx.x;
  const int row = choice / args.chosen;
  if (row >= *args.rows.live) return;
  const int64_t depth = args.out.width;
  // A row's routes are its experts, and then as many weights.
  const int expert =
      args.routes != nullptr ? static_cast<int>(args.routes[row * args.chosen + choice]) : 0;
  const float* order = args.order + expert * depth;
  const float* x = args.x + choice / args.choices_per_input * depth;
  CopyRow(args.out, choice, [&](int i) { return x[static_cast<int>(order[i])]; });
}

__global__ void __launch_bounds__(kThreads, 1)
    PreviousRowKernel(const __grid_constant__ PreviousRowArgs args) {
  ReleaseNextKernel();
  WaitForPreviousKernel();
  const DeviceStep& step = *args.step;
  const int index = blockIdx.x;
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (index >= step.recurrent_spans.count || column >= args.rows.width) return;
  const RecurrentSpan span = step[step.recurrent_spans][index];
  args.rows.CarryColumn(span.first_row, span.rows, span.use, column);
}

}  // namespace

cudaError_t Embed(const Queue& queue, const EmbedArgs& args) {
  return Launch(queue, EmbedKernel, dim3(args.max_rows), kThreads, 0, args);
}

cudaError_t GatherOutputs(const Queue& queue, const GatherOutputsArgs& args) {
  return Launch(queue, GatherOutputsKernel, dim3(args.max_rows), kThreads, 0, args);
}

cudaError_t Permute(const Queue& queue, const PermuteArgs& args) {
  return Launch(queue, PermuteKernel, dim3(args.rows.max_rows * args.chosen), kThreads, 0, args);
}

cudaError_t PreviousRow(const Queue& queue, const PreviousRowArgs& args) {
  const dim3 grid(args.max_spans, CountTiles(args.rows.width, kThreads));
  return Launch(queue, PreviousRowKernel, grid, kThreads, 0, args);
}

}  // namespace reprise::cuda
