// The matmul for F32 weights. It avoids the tensor cores, which would round the weights. A warp
// computes one output column for a few rows, and adds in an order that depends only on the depth.
#include "kernels/cuda/common.cuh"

namespace reprise::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kTileRows = 8;

__global__ void __launch_bounds__(kWarps* kWarpSize)
    MatmulF32Kernel(const __grid_constant__ MatmulF32Args args) {
  WaitForPreviousKernel();
  const int column = blockIdx.x * kWarps + Warp();
  const int first_row = blockIdx.y * kTileRows;
  const int rows = *args.rows.live - first_row;
  if (column >= args.out.width || rows <= 0) return;

  const int quads = args.depth / 4;
  const float4* weight = reinterpret_cast<const float4*>(args.weight) + int64_t{column} * quads;
  const float4* x = reinterpret_cast<const float4*>(args.x) + int64_t{first_row} * quads;
  float sums[kTileRows] = {};
  for (int i = Lane(); i < quads; i += kWarpSize) {
    const float4 w = weight[i];
#pragma unroll
    for (int r = 0; r < kTileRows; ++r) {
      if (r >= rows) break;
      const float4 v = x[r * quads + i];
      sums[r] = fmaf(w.w, v.w, fmaf(w.z, v.z, fmaf(w.y, v.y, fmaf(w.x, v.x, sums[r]))));
    }
  }
#pragma unroll
  for (int r = 0; r < kTileRows; ++r) {
    if (r >= rows) break;
    const float sum = WarpReduce(sums[r], Plus());
    if (Lane() == 0) Store(args.out, first_row + r, column, sum);
  }
}

}  // namespace

cudaError_t MatmulF32(const Queue& queue, const MatmulF32Args& args) {
  const dim3 grid(CountTiles(args.out.width, kWarps), CountTiles(args.rows.max_rows, kTileRows));
  return Launch(queue, MatmulF32Kernel, grid, kWarps * kWarpSize, 0, args);
}

}  // namespace reprise::cuda
