// Picks the matmul's tiling for a number of rows.
#include "kernels/cuda/matmul.cuh"

namespace reprise::cuda {
namespace {

// Each stays under 99 KB of shared memory, which every supported card gives a block.
template <Encoding kType>
struct Blocks {
  // Weights, rows, depth, stages, weight warps, row warps.
  using OneRow = MatmulBlock<kType, 48, 8, 256, 3, 3, 1, true>;
  using UpTo8 = MatmulBlock<kType, 48, 8, 256, 3, 3, 1>;
  using UpTo16 = MatmulBlock<kType, 48, 16, 256, 3, 3, 1>;
  using UpTo32 = MatmulBlock<kType, 32, 32, 256, 3, 2, 2>;
  using UpTo64 = MatmulBlock<kType, 32, 64, 128, 4, 2, 2>;
  using Many = MatmulBlock<kType, 64, 128, 64, 4, 2, 2>;
};

// Every block gets the same number of tiles, or one fewer, so that all end together.
template <typename Block>
cudaError_t LaunchTiled(const Queue& queue, const MatmulArgs& args) {
  const int shared_bytes = Block::SharedBytes(args.depth);
  const int resident = queue.multiprocessors * (2 * shared_bytes < queue.shared_bytes ? 2 : 1);
  const int tiles = Block::CountBlockTiles(args, args.rows.max_rows);
  const dim3 grid(CountTiles(tiles, CountTiles(tiles, resident)));
  return Launch(queue, MatmulKernel<Block>, grid, kMatmulThreads, shared_bytes, args);
}

template <typename Typed>
cudaError_t LaunchTyped(const Queue& queue, const MatmulArgs& args) {
  const int rows = args.rows.max_rows;
  if (args.x == nullptr) return LaunchTiled<typename Typed::OneRow>(queue, args);
  if (rows <= 8) return LaunchTiled<typename Typed::UpTo8>(queue, args);
  if (rows <= 16) return LaunchTiled<typename Typed::UpTo16>(queue, args);
  if (rows <= 32) return LaunchTiled<typename Typed::UpTo32>(queue, args);
  if (rows <= 64) return LaunchTiled<typename Typed::UpTo64>(queue, args);
  return LaunchTiled<typename Typed::Many>(queue, args);
}

}  // namespace

bool MatmulCanNormalize(const Queue& queue, int max_rows, int depth) {
  return max_rows == 1 && Blocks<Encoding::kBf16>::OneRow::SharedBytes(depth) <= queue.shared_bytes;
}

cudaError_t Matmul(const Queue& queue, const MatmulArgs& args) {
  return args.type == Encoding::kBf16 ? LaunchTyped<Blocks<Encoding::kBf16>>(queue, args)
                                      : LaunchTyped<Blocks<Encoding::kF16>>(queue, args);
}

}  // namespace reprise::cuda
