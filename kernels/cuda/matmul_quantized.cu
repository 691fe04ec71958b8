// The tensor-core matmul for quantised weights, for any encoding and tiling.
//
// Weights are copied to shared memory still quantised, and each lane decodes its runs (see
// panels.cuh) into BF16 registers. The terms of a tensor-core step may come in any order as long as
// both operands agree, so the lane takes from x the same 32 terms that its run has.
//
// A dot product is one or four chains (see Chains in kernels.h). Either each of four chains has its
// own warp, or one warp computes every chain in turn. Both ways give the same bits.
#include "kernels/cuda/matmul_tile.cuh"
#include "kernels/cuda/run_decoder.cuh"

namespace reprise::cuda {
namespace {

constexpr int kWarps = Chains::kMost;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRunPieces = kRunValues / kPieceValues;
constexpr int kSlabPieces = kSlabDepth / kPieceValues;

// How a block's four warps divide a tile: a chain each, or a quarter of the weight rows each.
enum class Warps { kShareChains, kShareWeights };

// One block's work: a tile of kWeights weight rows by kRows rows of the step. In each of the
// pipeline's kStages stages, a warp has one slab of its kWarpWeights rows.
template <Warps kSharing, int kWarpWeights, int kRows, int kStages, bool kExperts = false>
class QuantizedBlock {
 public:
  static constexpr bool kHasExperts = kExperts;
  static constexpr int kTileRows = kRows;

  static constexpr int MaxRowTiles(const MatmulArgs& args) {
    const int rows = args.rows.max_rows;
    return kHasExperts ? args.sorted.MaxTiles(rows, kRows) : CountTiles(rows, kRows);
  }

  static constexpr int CountBlocks(const MatmulArgs& args) {
    return MaxRowTiles(args) * CountWeightTiles(args, kWeights);
  }

  static constexpr int SharedBytes(int max_rows, int extent_bytes) {
    return kStages * StageBytes(max_rows, extent_bytes);
  }

  static std::string Name() {
    return (kSharesChains ? "warp chains " : "mma ") + TileName(kRows, kWeights, kStages);
  }

  __device__ explicit QuantizedBlock(const MatmulArgs& args)
      : args_(args),
        position_(kHasExperts ? LocateExpertTile<kWeights>(args_, blockIdx.x, MaxRowTiles(args_))
                              : LocateTile<kWeights, kRows>(args_, blockIdx.x, MaxRowTiles(args_))),
        live_rows_(kHasExperts ? position_.end_row : *args_.rows.live),
        stored_rows_(StoredRows(args_.rows.max_rows)),
        slabs_(args_.chains.slabs) {}

  __device__ void Run() const {
    if (position_.first_row >= live_rows_) return WaitForPreviousKernel();
    Sums totals = {};
    WithFormat(position_.part->encoding, [&]<typename F>(F) { AddChains<F>(totals); });
    if constexpr (kSharesChains) {
      JoinWarps(totals);
      if (Warp() != 0) return;
    }
    FinishTile(position_, FirstWarpWeight(), 0, live_rows_, totals);
  }

 private:
  static constexpr bool kSharesChains = kSharing == Warps::kShareChains;
  static constexpr int kWeights = kSharesChains ? kWarpWeights : kWarps * kWarpWeights;
  static constexpr int kPanels = kWarpWeights / kPanelRows;  // Panels per warp.
  static constexpr int kRowPieces = (kSharesChains ? kWarps : 1) * kSlabPieces;
  static constexpr int kRowBytes = kRowPieces * sizeof(uint4);  // One row of x in a stage.
  using Sums = float[kWarpWeights / 16][kRows / 8][4];

  // With a single row, only that row is stored, which leaves shared memory for other blocks.
  static constexpr int StoredRows(int max_rows) { return kRows == 8 && max_rows == 1 ? 1 : kRows; }
  // A stage holds the rows of x, then each warp's extents.
  static constexpr int StageBytes(int max_rows, int extent_bytes) {
    return StoredRows(max_rows) * kRowBytes + kWarps * kPanels * extent_bytes;
  }

  __device__ static int FirstWarpWeight() { return kSharesChains ? 0 : Warp() * kWarpWeights; }
  __device__ int ChainCount() const { return kSharesChains ? kWarps : args_.chains.count; }
  // The slab that this warp takes from the stage whose first slab is `slab`.
  __device__ static int WarpSlab(int slab) { return kSharesChains ? slab + Warp() : slab; }
  // The next stage's first slab, or at least slabs_ if there is none.
  __device__ int NextSlab(int slab) const {
    if (kSharesChains || slab + ChainCount() < slabs_ || slab >= slabs_) return slab + ChainCount();
    const int chain = slab % kWarps + 1;
    return chain < ChainCount() ? chain : slabs_;
  }

  // The byte offset of a piece of x in a stage, swizzled so that the pieces that eight lanes read
  // at once cover every bank.
  __device__ static int PieceOffset(int row, int piece) {
    return row * kRowBytes + (piece ^ ((piece >> 2 & 2) | (row & 1))) * sizeof(uint4);
  }

  // Adds the warp's chain, or all the chains, to `totals`. A stage is identified by its byte
  // offset in shared memory.
  template <typename F>
  __device__ void AddChains(Sums& totals) const {
    const Loader<F> loader(*this);
    const int stage_bytes = StageBytes(args_.rows.max_rows, F::kExtentBytes);
    const int last_stage = (kStages - 1) * stage_bytes;
    // Weights do not depend on the previous kernel, so they load while it is still running.
    int ahead = 0;
#pragma unroll 1
    for (int stage = 0; stage < last_stage; stage += stage_bytes, ahead = NextSlab(ahead)) {
      loader.LoadWeights(ahead, stage);
    }
    WaitForPreviousKernel();
#pragma unroll 1
    for (int stage = 0, slab = 0; stage < last_stage; stage += stage_bytes, slab = NextSlab(slab)) {
      loader.LoadRows(slab, stage);
      CommitCopies();
    }

    int stage = 0;
    int free_stage = last_stage;
#pragma unroll 1
    for (int chain = 0; chain < (kSharesChains ? 1 : ChainCount()); ++chain) {
      Sums sums = {};
#pragma unroll 1
      for (int slab = chain; slab < slabs_; slab += ChainCount(), ahead = NextSlab(ahead)) {
        WaitForCopies<kStages - 2>();
        __syncthreads();  // This stage is loaded, and every warp is done with the previous one.
        loader.LoadWeights(ahead, free_stage);
        loader.LoadRows(ahead, free_stage);
        CommitCopies();
        if (ahead >= slabs_) ReleaseNextKernel();
        if (WarpSlab(slab) < slabs_) Multiply<F>(stage, WarpSlab(kSharesChains ? 0 : slab), sums);
        free_stage = stage;
        stage = stage == last_stage ? 0 : stage + stage_bytes;
      }
      ForEachSum([&](int w, int r, int i) { totals[w][r][i] += sums[w][r][i]; });
    }
  }

  // The byte offset of the warp's first extent in a stage.
  template <typename F>
  __device__ int WeightsOffset() const {
    return stored_rows_ * kRowBytes + Warp() * kPanels * F::kExtentBytes;
  }

  // A thread's share of filling a stage: pieces of its own warp's weights, and the same piece of
  // every kRowStride-th row of x.
  template <typename F>
  class Loader {
   public:
    __device__ explicit Loader(const QuantizedBlock& block)
        : depth_(block.args_.depth),
          slabs_(block.slabs_),
          weights_offset_(block.template WeightsOffset<F>() + Lane() * sizeof(uint4)),
          rows_(block.live_rows_ - block.position_.first_row - FirstRow()),
          x_(static_cast<const uint16_t*>(block.args_.x) +
             (kHasExperts ? 0 : int64_t{block.position_.first_row + FirstRow()} * depth_)) {
      const TilePosition& position = block.position_;
      matrices_[0] = static_cast<const uint4*>(position.part->weight);
      matrices_[1] =
          position.gated() ? static_cast<const uint4*>(position.part->up_weight) : matrices_[0];
      const uint32_t panel_pieces = F::PanelBytes(depth_) / sizeof(uint4);
#pragma unroll
      for (int p = 0; p < kPanels; ++p) {
        const int row = position.WeightRow(position.Column(FirstWarpWeight() + p * kPanelRows));
        first_pieces_[p] = row / kPanelRows * panel_pieces + Lane();
      }
      if constexpr (kHasExperts) {
#pragma unroll
        for (int row = 0; row < kRows; row += kRowStride) {
          const int place = min(position.first_row + FirstRow() + row, position.end_row - 1);
          input_rows_[row / kRowStride] =
              position.choices[place] / block.args_.sorted.choices_per_input;
        }
      }
    }

    __device__ void LoadWeights(int slab, int stage) const {
      constexpr int kPieces = F::kExtentBytes / sizeof(uint4);
      const uint32_t start = F::ExtentStart(WarpSlab(slab)) / sizeof(uint4);
      auto* to = reinterpret_cast<uint4*>(SharedMemory<std::byte>() + stage + weights_offset_);
#pragma unroll
      for (int at = 0; at < kPieces; at += kWarpSize) {
        const bool wanted = WarpSlab(slab) < slabs_ && at + Lane() < kPieces;
#pragma unroll
        for (int p = 0; p < kPanels; ++p) {
          CopyAsyncIf(wanted, to + p * kPieces + at,
                      matrices_[p % 2] + (first_pieces_[p] + start) + at, true);
        }
      }
    }

    // Past the depth both operands are zeros. Padding rows are not loaded: the stale data in their
    // place affects only their own sums, which are dropped.
    __device__ void LoadRows(int slab, int stage) const {
      const int piece = threadIdx.x % kRowPieces;
      const int term = slab * kSlabDepth + piece * kPieceValues;
      const uint16_t* from = x_ + min(term, depth_ - kPieceValues);
      std::byte* to = SharedMemory<std::byte>() + stage + PieceOffset(FirstRow(), piece);
#pragma unroll
      for (int row = 0; row < kRows; row += kRowStride) {
        const int64_t input_row = kHasExperts ? input_rows_[row / kRowStride] : row;
        CopyAsyncIf(slab < slabs_ && row < rows_, to + row * kRowBytes, from + input_row * depth_,
                    term < depth_);
      }
    }

   private:
    static constexpr int kRowStride = kThreads / kRowPieces;
    static_assert(kRowStride % 2 == 0, "a thread's rows all permute their pieces alike");

    __device__ static int FirstRow() { return threadIdx.x / kRowPieces; }

    const int depth_;
    const int slabs_;
    const int weights_offset_;
    const int rows_;  // Live rows, counted from FirstRow().
    const uint16_t* const x_;
    const uint4* matrices_[2];  // The matrix of the even panels, and of the odd (`up`, if gated).
    uint32_t first_pieces_[kPanels];  // Offsets, because pointers would not fit in the registers.
    int input_rows_[kRows / kRowStride];  // With experts: this thread's rows of x.
  };

  // Only the parity of `slab` matters.
  template <typename F>
  __device__ void Multiply(int stage, int slab, Sums& sums) const {
    const std::byte* shared = SharedMemory<std::byte>() + stage;
    RunDecoder<F> runs[kPanels];
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
      runs[p] =
          RunDecoder<F>(F::Load(shared + WeightsOffset<F>() + p * F::kExtentBytes, slab, Lane()));
    }
    const int row = min(Lane() / kSlabRuns, stored_rows_ - 1);
    const int first_piece = WarpSlab(0) * kSlabPieces + Lane() % kSlabRuns * kRunPieces;
#pragma unroll
    for (int piece = 0; piece < kRunPieces; ++piece) {  // Two tensor-core steps.
      uint32_t weights[2][kWarpWeights / 16][4];
#pragma unroll
      for (int i = 0; i < 4 * kPanels; ++i) {
        const int panel = i / 4, pair = i % 4;
        weights[pair / 2][panel / 2][pair % 2 * 2 + panel % 2] = runs[panel].Pair(4 * piece + pair);
      }
#pragma unroll
      for (int r = 0; r < kRows / 8; ++r) {
        const uint4 x = *reinterpret_cast<const uint4*>(
            shared + PieceOffset(row, first_piece + piece) + 8 * r * kRowBytes);
#pragma unroll
        for (int w = 0; w < kWarpWeights / 16; ++w) {
          MultiplyTiles<Encoding::kBf16>(sums[w][r], weights[0][w], x.x, x.y);
          MultiplyTiles<Encoding::kBf16>(sums[w][r], weights[1][w], x.z, x.w);
        }
      }
    }
  }

  // Adds the other warps' chains to warp 0's, through the shared memory that the pipeline no longer
  // needs.
  __device__ static void JoinWarps(Sums& totals) {
    auto* shared = SharedMemory<float[kWarpWeights / 16][kRows / 8][4][kWarpSize]>();
    __syncthreads();
    ForEachSum([&](int w, int r, int i) { shared[Warp()][w][r][i][Lane()] = totals[w][r][i]; });
    __syncthreads();
    if (Warp() != 0) return;
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) {
      ForEachSum([&](int w, int r, int i) { totals[w][r][i] += shared[warp][w][r][i][Lane()]; });
    }
  }

  template <typename Body>
  __device__ static void ForEachSum(Body body) {
#pragma unroll
    for (int i = 0; i < kWarpWeights * kRows / kWarpSize; ++i) {
      body(i / 4 / (kRows / 8), i / 4 % (kRows / 8), i % 4);
    }
  }

  const MatmulArgs& args_;
  const TilePosition position_;
  const int live_rows_;
  const int stored_rows_;
  const int slabs_;  // Slabs in the whole depth.
};

// Each tiling stays within 99 KB of shared memory, which every supported card gives a block. The
// numbers are kWarpWeights, kRows and kStages.
using ChainsOf8 = QuantizedBlock<Warps::kShareChains, 16, 8, 4>;
using ChainsOf16 = QuantizedBlock<Warps::kShareChains, 32, 16, 3>;
using ChainsOf32 = QuantizedBlock<Warps::kShareChains, 32, 32, 2>;
using TilesOf8 = QuantizedBlock<Warps::kShareWeights, 16, 8, 5>;
using TilesOf16 = QuantizedBlock<Warps::kShareWeights, 16, 16, 4>;
using TilesOf32 = QuantizedBlock<Warps::kShareWeights, 16, 32, 4>;
using NarrowTilesOf64 = QuantizedBlock<Warps::kShareWeights, 16, 64, 3>;
using TilesOf64 = QuantizedBlock<Warps::kShareWeights, 32, 64, 3>;

template <typename Block>
__global__ void __launch_bounds__(kThreads, 1)
    QuantizedMatmulKernel(const __grid_constant__ MatmulArgs args) {
  if constexpr (Block::kHasExperts) WaitForPreviousKernel();  // It decides which weights to load.
  Block(args).Run();
}

template <typename Block>
cudaError_t LaunchTiled(const Queue& queue, const MatmulArgs& args) {
  return Launch(queue, QuantizedMatmulKernel<Block>, dim3(Block::CountBlocks(args)), kThreads,
                Block::SharedBytes(args.rows.max_rows, LargestExtentBytes(args)), args);
}

template <typename Block>
MatmulKernel KernelOf() {
  return {.name = Block::Name(), .launch = LaunchTiled<Block>, .tile_rows = Block::kTileRows};
}

}  // namespace

std::vector<MatmulKernel> QuantizedMatmuls(const MatmulArgs& args) {
  const int rows = args.rows.max_rows;
  std::vector<MatmulKernel> kernels;
  const bool has_four_chains = args.chains.count == kWarps;
  if (rows <= 8 && has_four_chains) kernels.push_back(KernelOf<ChainsOf8>());
  if (rows > 32) kernels.push_back(KernelOf<TilesOf64>());
  if (rows > 32) kernels.push_back(KernelOf<NarrowTilesOf64>());
  if (rows <= 128 && has_four_chains) kernels.push_back(KernelOf<ChainsOf16>());
  if (rows > 16 && rows <= 128 && has_four_chains) kernels.push_back(KernelOf<ChainsOf32>());
  if (rows <= 8) kernels.push_back(KernelOf<TilesOf8>());
  if (rows <= 32) kernels.push_back(KernelOf<TilesOf16>());
  if (rows > 8 && rows <= 256) kernels.push_back(KernelOf<TilesOf32>());
  return kernels;
}

std::vector<MatmulKernel> QuantizedExpertMatmuls(const MatmulArgs& args) {
  std::vector<MatmulKernel> kernels;
  if (args.chains.count == kWarps) {
    kernels.push_back(KernelOf<QuantizedBlock<Warps::kShareChains, 16, 8, 3, true>>());
  }
  kernels.push_back(KernelOf<QuantizedBlock<Warps::kShareWeights, 16, 8, 5, true>>());
  kernels.push_back(KernelOf<QuantizedBlock<Warps::kShareWeights, 32, 32, 3, true>>());
  kernels.push_back(KernelOf<QuantizedBlock<Warps::kShareWeights, 16, 64, 3, true>>());
  return kernels;
}

}  // namespace reprise::cuda
