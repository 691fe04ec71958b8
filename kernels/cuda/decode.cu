// Writes out a quantised matmul's operands as plain BF16 rows (see kernels.h).
//
// In the quantised kernels a lane holds a run of 32 consecutive terms (see panels.cuh), and gives
// the tensor cores one pair of them at a time. So within a slab, pair j of run c acts as pair
// 4j + c.
#include "kernels/cuda/run_decoder.cuh"

namespace reprise::cuda {
namespace {

constexpr int kRunPairs = kRunValues / 2;
constexpr int kSlabPieces = kSlabDepth / kPieceValues;

constexpr int kReorderThreads = 256;

// A thread moves one pair of each run of a slab. Past the depth it writes zeros.
__global__ void __launch_bounds__(kReorderThreads)
    ReorderKernel(const __grid_constant__ ReorderInputArgs args) {
  ReleaseNextKernel();
  const int slabs = args.chains.slabs;
  const int64_t index = int64_t{blockIdx.x} * kReorderThreads + threadIdx.x;
  const int64_t row = index / (slabs * kSlabPieces);
  const int slab = index / kSlabPieces % slabs;
  const int piece = index % kSlabPieces;
  const bool live = row < *args.rows.live;
  WaitForPreviousKernel();
  if (!live) return;
  const auto load = [&](int run) {
    const int term = slab * kSlabDepth + run * kRunValues + 2 * piece;
    if (term >= args.depth) return 0U;
    return static_cast<const uint32_t*>(args.x)[(row * args.depth + term) / 2];
  };
  static_cast<uint4*>(args.out)[(row * slabs + args.chains.PlaceOf(slab)) * kSlabPieces + piece] = {
      load(0), load(1), load(2), load(3)};
}

constexpr int kDecodeWarps = 8;

// A slab of one panel, decoded. The extra piece in each row keeps the lanes on different banks.
using DecodedSlab = uint4[kPanelRows][kSlabPieces + 1];

// A warp decodes one slab of one panel. The values pass through shared memory, so that the stores
// to device memory are contiguous.
template <typename F>
__global__ void __launch_bounds__(kDecodeWarps* kWarpSize)
    DecodeKernel(const __grid_constant__ DecodeWeightsArgs args) {
  const int slabs = args.chains.slabs;
  const int blocks_per_panel = CountTiles(slabs, kDecodeWarps);
  const int panel = args.first_row / kPanelRows + blockIdx.x / blocks_per_panel;
  const int slab = blockIdx.x % blocks_per_panel * kDecodeWarps + Warp();
  DecodedSlab& decoded = SharedMemory<DecodedSlab>()[Warp()];
  if (slab < slabs) {
    const std::byte* extent =
        args.panels + panel * F::PanelBytes(args.chains.padded_depth()) + F::ExtentStart(slab);
    const RunDecoder<F> run(F::Load(extent, slab, Lane()));
    auto* pairs = reinterpret_cast<uint32_t*>(decoded[Lane() / kSlabRuns]);
#pragma unroll
    for (int j = 0; j < kRunPairs; ++j) pairs[kSlabRuns * j + Lane() % kSlabRuns] = run.Pair(j);
  }
  __syncthreads();
  WaitForPreviousKernel();
  if (slab >= slabs) return;
#pragma unroll
  for (int first = 0; first < kPanelRows * kSlabPieces; first += kWarpSize) {
    const int panel_row = (first + Lane()) / kSlabPieces;
    const int piece = Lane() % kSlabPieces;
    const int64_t row = panel * kPanelRows + panel_row - args.first_row;
    if (row < 0 || row >= args.rows) continue;
    reinterpret_cast<uint4*>(
        args.out)[(row * slabs + args.chains.PlaceOf(slab)) * kSlabPieces + piece] =
        decoded[panel_row][piece];
  }
}

}  // namespace

cudaError_t ReorderInput(const Queue& queue, const ReorderInputArgs& args) {
  const int pieces = args.rows.max_rows * args.chains.slabs * kSlabPieces;
  return Launch(queue, ReorderKernel, dim3(CountTiles(pieces, kReorderThreads)), kReorderThreads, 0,
                args);
}

cudaError_t DecodeWeights(const Queue& queue, const DecodeWeightsArgs& args) {
  const int panels = CountTiles(args.first_row % kPanelRows + args.rows, kPanelRows);
  const dim3 grid(panels * CountTiles(args.chains.slabs, kDecodeWarps));
  return WithFormat(args.encoding, [&]<typename F>(F) {
    return Launch(queue, DecodeKernel<F>, grid, kDecodeWarps * kWarpSize,
                  kDecodeWarps * sizeof(DecodedSlab), args);
  });
}

}  // namespace reprise::cuda
