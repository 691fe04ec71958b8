// RMS norm. A row may hold several groups ("runs") of the weight's width, such as heads. One block
// normalises one run, so no block needs another's sum.
#include "kernels/cuda/norm.cuh"

namespace reprise::cuda {
namespace {

__global__ void __launch_bounds__(kNormThreads)
    RmsNormKernel(const __grid_constant__ RmsNormArgs args) {
  ReleaseNextKernel();
  const int runs_per_row = args.out.width / args.norm.width;
  const int run = blockIdx.x;
  const bool live = run < *args.rows.live * runs_per_row;
  if (run == 0) PrefetchNormWeight(args.norm);
  WaitForPreviousKernel();
  if (!live) return;
  const OutputRows runs = {args.out.data, args.norm.width, args.out.type};
  NormalizeRow(args.norm, run, SharedMemory<float>(),
               [&](int i, float a, float b) { StorePair(runs, run, i, a, b); });
}

}  // namespace

cudaError_t RmsNorm(const Queue& queue, const RmsNormArgs& args) {
  const dim3 grid(args.rows.max_rows * (args.out.width / args.norm.width));
  return Launch(queue, RmsNormKernel, grid, kNormThreads, kNormSharedBytes, args);
}

}  // namespace reprise::cuda
