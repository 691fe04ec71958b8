// The tilings of the 16-bit matmul (matmul.cuh) that every card can run, and MatmulKernels, which
// lists the candidates of all the matmul files.
#include "kernels/cuda/matmul.cuh"

namespace reprise::cuda {
namespace {

// Each tiling stays under 99 KB of shared memory, which every supported card gives a block.
template <Encoding kType>
struct Blocks {
  // The arguments are kWeights, kRows, kDepth, kStages, kWeightWarps and kRowWarps.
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
  return Launch(queue, FloatMatmulKernel<Block>, grid, kMatmulThreads, shared_bytes, args);
}

template <typename Block>
MatmulKernel KernelOf(bool normalizes = false) {
  return {Block::Name(), LaunchTiled<Block>, normalizes};
}

template <typename Typed>
std::vector<MatmulKernel> KernelsFor(const Queue& queue, const MatmulArgs& args) {
  const int rows = args.rows.max_rows;
  std::vector<MatmulKernel> kernels;
  // A normalising kernel repeats the norm in every block, which is worthwhile only for a single
  // row.
  if (rows == 1 && args.norm.width > 0 &&
      Typed::OneRow::SharedBytes(args.depth) <= queue.shared_bytes) {
    kernels.push_back(KernelOf<typename Typed::OneRow>(/*normalizes=*/true));
  }
  if (rows <= 8) kernels.push_back(KernelOf<typename Typed::UpTo8>());
  if (rows <= 16) kernels.push_back(KernelOf<typename Typed::UpTo16>());
  if (rows <= 32) kernels.push_back(KernelOf<typename Typed::UpTo32>());
  if (rows <= 64) kernels.push_back(KernelOf<typename Typed::UpTo64>());
  if (rows > 32) kernels.push_back(KernelOf<typename Typed::Many>());
  return kernels;
}

std::vector<MatmulKernel> FloatMatmuls(const Queue& queue, const MatmulArgs& args) {
  return args.type == Encoding::kBf16 ? KernelsFor<Blocks<Encoding::kBf16>>(queue, args)
                                      : KernelsFor<Blocks<Encoding::kF16>>(queue, args);
}

}  // namespace

std::vector<MatmulKernel> MatmulKernels(const Queue& queue, const MatmulArgs& args) {
  const bool quantized = IsQuantized(args.parts[0].encoding);
  std::vector<MatmulKernel> kernels =
      quantized ? QuantizedMatmuls(args) : FloatMatmuls(queue, args);
  if (!queue.is_hopper) return kernels;
  const auto more = quantized ? QuantizedHopperMatmuls(queue, args) : HopperMatmuls(queue, args);
  kernels.insert(kernels.end(), more.begin(), more.end());
  return kernels;
}

}  // namespace reprise::cuda
