// Packs a quantised matrix into panels, and gathers its rows from them.
#include "kernels/cuda/panels.cuh"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 128;

// The byte offset of the extent (see Format) that holds this slab of this row.
template <typename F>
constexpr int64_t ExtentOf(int row, int slab, int depth) {
  return row / kPanelRows * F::PanelBytes(depth) + F::ExtentStart(slab);
}
constexpr int LaneOf(int row, int run) { return row % kPanelRows * kSlabRuns + run % kSlabRuns; }

// One thread packs one row of one slab, because neighbouring runs may share a byte of factors.
template <typename F, typename Block = typename F::Block>
__global__ void __launch_bounds__(kThreads) PackKernel(const __grid_constant__ PackArgs args) {
  constexpr int kBlockRuns = Block::kValues / kRunValues;
  constexpr int kScaleBytes = block::kHasRowScale<Block> ? sizeof(float) : 0;
  WaitForPreviousKernel();
  const int slabs = CountTiles(args.depth, kSlabDepth);
  const int index = blockIdx.x * kThreads + threadIdx.x;
  const int row = index / slabs;
  const int slab = index % slabs;
  if (row >= args.rows) return;
  const int runs = args.depth / kRunValues;
  const std::byte* start = static_cast<const std::byte*>(args.blocks) +
                           row * (kScaleBytes + runs / kBlockRuns * sizeof(Block));
  const float row_scale = kScaleBytes > 0 ? *reinterpret_cast<const float*>(start) : 1;
  const auto* blocks = reinterpret_cast<const Block*>(start + kScaleBytes);
  std::byte* extent = args.panels + ExtentOf<F>(row, slab, args.depth);
#pragma unroll 1
  for (int run = slab * kSlabRuns; run < min(runs, (slab + 1) * kSlabRuns); ++run) {
    F::Store(extent, slab, LaneOf(row, run), blocks[run / kBlockRuns], row_scale);
  }
}

// A thread decodes one run, exactly.
template <typename F>
__global__ void __launch_bounds__(kThreads) EmbedKernel(const __grid_constant__ EmbedArgs args) {
  ReleaseNextKernel();
  WaitForPreviousKernel();
  const DeviceStep& step = *args.step;
  const int row = blockIdx.x;
  const int run = blockIdx.y * kThreads + threadIdx.x;
  if (row >= step.rows.count || run * kRunValues >= args.out.width) return;
  const int token = step.TokenOf(step[step.rows][row]);
  const int slab = run / kSlabRuns;
  const auto* table = static_cast<const std::byte*>(args.table);
  const typename F::Run stored =
      F::Load(table + ExtentOf<F>(token, slab, args.out.width), slab, LaneOf(token, run));
#pragma unroll
  for (int i = 0; i < kRunValues; i += 2) {
    const uint32_t pair = stored.codes.Pair(i / 2, F::RunCodes::kCentering);
    float values[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float code = Bf16ToFloat(pair >> 16 * half);
      const float scale = stored.factors.scales[2 * i / kRunValues];
      const float offset = stored.factors.offsets[2 * i / kRunValues];
      values[half] = F::kHasOffsets ? scale * (code + F::kMiddleCode) + offset : scale * code;
    }
    StorePair(args.out, row, run * kRunValues + i, values[0], values[1]);
  }
}

}  // namespace

int64_t PackedBytes(Encoding encoding, int64_t rows, int depth) {
  return CountTiles(rows, kPanelRows) *
         WithFormat(encoding, [&]<typename F>(F) { return F::PanelBytes(depth); });
}

cudaError_t Pack(const Queue& queue, const PackArgs& args) {
  const cudaError_t error = cudaMemsetAsync(
      args.panels, 0, PackedBytes(args.encoding, args.rows, args.depth), queue.stream);
  if (error != cudaSuccess) return error;
  const dim3 grid(CountTiles(args.rows * CountTiles(args.depth, kSlabDepth), kThreads));
  if (args.encoding == Encoding::kFp8) {
    return Launch(queue, PackKernel<Fp8Format, block::Fp8>, grid, kThreads, 0, args);
  }
  return WithFormat(args.encoding, [&]<typename F>(F) {
    return Launch(queue, PackKernel<F>, grid, kThreads, 0, args);
  });
}

cudaError_t EmbedQuantized(const Queue& queue, const EmbedArgs& args) {
  const dim3 grid(args.max_rows, CountTiles(args.out.width, kThreads * kRunValues));
  return WithFormat(args.table_type, [&]<typename F>(F) {
    return Launch(queue, EmbedKernel<F>, grid, kThreads, 0, args);
  });
}

}  // namespace reprise::cuda
