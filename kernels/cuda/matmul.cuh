// The tensor-core matmul for 16-bit weights, for any tiling.
//
// The weights are the mma instruction's 16-row operand and the step's rows its 8-column operand, so
// a step with 8 rows or fewer wastes little. A dot product is never split: one warp accumulates it
// over the whole depth. All tilings therefore give the same bits. With few rows, parallelism comes
// from many thin tiles with deep pipelines.
#pragma once

#include <algorithm>
#include <string>

#include "kernels/cuda/matmul_tile.cuh"
#include "kernels/cuda/norm.cuh"

namespace reprise::cuda {

// Where a matmul's rows come from.
enum class MatmulInput {
  kPlain,
  kNormalized,     // A single row, which the block computes from MatmulArgs::norm.
  kSortedChoices,  // The rows that MatmulArgs::sorted gives each expert.
};

// One block's work: the tiles blockIdx.x, blockIdx.x + gridDim.x and so on, as one long pipeline.
//
// A tile is kWeights weight rows by kRows rows of the step, shared among kWeightWarps x kRowWarps
// warps. Any other warps only load. The pipeline has kStages stages, each a slice of kDepth terms,
// and all but one are loading at any time.
template <Encoding kType, int kWeights, int kRows, int kDepth, int kStages, int kWeightWarps,
          int kRowWarps, MatmulInput kInput = MatmulInput::kPlain>
class MatmulBlock {
 public:
  static constexpr bool kNormalizes = kInput == MatmulInput::kNormalized;
  static constexpr bool kHasExperts = kInput == MatmulInput::kSortedChoices;
  static constexpr int kTileRows = kRows;
  static constexpr int kThreads = std::max(kNormThreads, kWeightWarps* kRowWarps* kWarpSize);
  static_assert(!kNormalizes || kThreads == kNormThreads);

  static constexpr int MaxTiles(const MatmulArgs& args) {
    const int rows = args.rows.max_rows;
    return (kHasExperts ? args.sorted.MaxTiles(rows, kRows) : CountTiles(rows, kRows)) *
           CountWeightTiles(args, kWeights);
  }

  static constexpr int SharedBytes(int depth) {
    const int row_bytes = CountTiles(depth, kDepth) * kDepth * sizeof(uint16_t);
    return kStages * sizeof(WeightTile) +
           (kNormalizes ? row_bytes + kNormSharedBytes : kStages * sizeof(RowTile));
  }

  static std::string Name() {
    return (kNormalizes ? "normalizing " : "mma ") + TileName(kRows, kWeights, kStages);
  }

  __device__ explicit MatmulBlock(const MatmulArgs& args)
      : args_(args),
        live_rows_(*args.rows.live),
        row_tiles_(kHasExperts ? *args.sorted.tile_count : CountTiles(live_rows_, kRows)),
        tiles_(row_tiles_ * CountWeightTiles(args, kWeights)),
        slices_(CountTiles(args.depth, kDepth)) {}

  __device__ void Run() {
    // Weights do not depend on the previous kernel, so they load while it is still running.
    Cursor ahead = Start();
    for (int stage = 0; stage < kStages - 1; ++stage, Advance(ahead)) LoadWeights(ahead, stage);
    if constexpr (kNormalizes) PrefetchNormWeight(args_.norm);
    WaitForPreviousKernel();
    Cursor cursor = Start();
    for (int stage = 0; stage < kStages - 1; ++stage, Advance(cursor)) {
      if constexpr (!kNormalizes) LoadRows(cursor, stage);
      CommitCopies();
    }
    if constexpr (kNormalizes) NormalizeInputRow();

    int stage = 0;
    for (int tile = blockIdx.x; tile < tiles_; tile += gridDim.x) {
      Sums sums = {};
      for (int slice = 0; slice < slices_; ++slice, Advance(ahead)) {
        WaitForCopies<kStages - 2>();
        __syncthreads();  // This stage is loaded, and every warp is done with the previous one.
        const int free_stage = stage == 0 ? kStages - 1 : stage - 1;
        LoadWeights(ahead, free_stage);
        if constexpr (!kNormalizes) LoadRows(ahead, free_stage);
        CommitCopies();
        // Let the next kernel start loading its weights as this kernel's loads end.
        if (IsNearEnd(ahead)) ReleaseNextKernel();
        if (Warp() < kWarps) Multiply(stage, slice, sums);
        stage = stage + 1 == kStages ? 0 : stage + 1;
      }
      if (Warp() < kWarps) {
        const TilePosition position = Locate(tile);
        FinishTile(position, FirstWarpWeight(), FirstWarpRow(),
                   kHasExperts ? position.end_row : live_rows_, sums);
      }
    }
  }

 private:
  using WeightTile = SharedTile<kWeights, kDepth>;
  using RowTile = SharedTile<kRows, kDepth>;

  static constexpr int kWarps = kWeightWarps * kRowWarps;
  static constexpr int kWarpWeights = kWeights / kWeightWarps;
  static constexpr int kWarpRows = kRows / kRowWarps;
  using Sums = float[kWarpWeights / 16][kWarpRows / 8][4];

  // A thread copies the same piece of every kCopyStride-th row.
  static constexpr int kCopyStride = kThreads / WeightTile::kRowPieces;
  static_assert(kWeights % kCopyStride == 0 && kRows % kCopyStride == 0);

  // The slice of a tile's depth that is to be loaded next.
  struct Cursor {
    int tile;
    int slice;
    int first_row;
    int input_rows[kRows / kCopyStride];  // With experts: rows of x, or -1 past the tile's last.
    const uint16_t* weight_rows[kWeights / kCopyStride];
  };

  __device__ static int CopyRow(int i) {
    return threadIdx.x / WeightTile::kRowPieces + i * kCopyStride;
  }
  __device__ static int CopyPiece() { return threadIdx.x % WeightTile::kRowPieces; }
  __device__ static WeightTile& Weights(int stage) { return SharedMemory<WeightTile>()[stage]; }
  template <typename T>
  __device__ static T* AfterWeights() {
    return reinterpret_cast<T*>(&Weights(kStages));
  }

  __device__ TilePosition Locate(int tile) const {
    if constexpr (kHasExperts) return LocateExpertTile<kWeights>(args_, tile, row_tiles_);
    return LocateTile<kWeights, kRows>(args_, tile, row_tiles_);
  }

  __device__ void MoveToTile(Cursor& cursor, int tile) const {
    cursor.tile = tile;
    cursor.slice = 0;
    if (tile >= tiles_) return;
    const TilePosition position = Locate(tile);
    cursor.first_row = position.first_row;
#pragma unroll
    for (int i = 0; i < kWeights / kCopyStride; ++i) {
      const bool up = position.gated() && CopyRow(i) % 16 >= 8;
      cursor.weight_rows[i] =
          static_cast<const uint16_t*>(up ? position.part->up_weight : position.part->weight) +
          int64_t{position.WeightRow(position.Column(CopyRow(i)))} * args_.depth;
    }
    if constexpr (kHasExperts) {
#pragma unroll
      for (int i = 0; i < kRows / kCopyStride; ++i) {
        const int row = position.first_row + CopyRow(i);
        cursor.input_rows[i] =
            row < position.end_row ? position.choices[row] / args_.sorted.choices_per_input : -1;
      }
    }
  }

  __device__ Cursor Start() const {
    Cursor cursor = {};
    MoveToTile(cursor, blockIdx.x);
    return cursor;
  }

  __device__ void Advance(Cursor& cursor) const {
    if (++cursor.slice == slices_) MoveToTile(cursor, cursor.tile + gridDim.x);
  }

  // Whether what is left to load takes about as long as starting a kernel does.
  __device__ bool IsNearEnd(const Cursor& cursor) const {
    constexpr int kTerms = 512;
    const bool is_last_tile = cursor.tile + static_cast<int>(gridDim.x) >= tiles_;
    return cursor.tile >= tiles_ || (is_last_tile && (slices_ - cursor.slice) * kDepth <= kTerms);
  }

  // Past the depth both operands are zeros, which leave a sum as it is.
  __device__ void CopyPieceOfRow(uint4* to, const uint16_t* row, int slice) const {
    const int term = slice * kDepth + CopyPiece() * kPieceValues;
    CopyAsync(to, row + min(term, args_.depth - kPieceValues), term < args_.depth);
  }

  __device__ void LoadWeights(const Cursor& cursor, int stage) const {
    if (cursor.tile >= tiles_) return;
#pragma unroll
    for (int i = 0; i < kWeights / kCopyStride; ++i) {
      CopyPieceOfRow(Weights(stage).Piece(CopyRow(i), CopyPiece()), cursor.weight_rows[i],
                     cursor.slice);
    }
  }

  // Padding rows are not loaded. The stale data in their place affects only their own sums, which
  // are dropped.
  __device__ void LoadRows(const Cursor& cursor, int stage) const {
    if (cursor.tile >= tiles_) return;
#pragma unroll
    for (int i = 0; i < kRows / kCopyStride; ++i) {
      const int row = kHasExperts ? cursor.input_rows[i] : cursor.first_row + CopyRow(i);
      if (kHasExperts ? row < 0 : row >= live_rows_) break;
      CopyPieceOfRow(AfterWeights<RowTile>()[stage].Piece(CopyRow(i), CopyPiece()),
                     static_cast<const uint16_t*>(args_.x) + int64_t{row} * args_.depth,
                     cursor.slice);
    }
  }

  __device__ void NormalizeInputRow() const {
    auto* pairs = AfterWeights<uint32_t>();
    const int padded_pairs = slices_ * kDepth / 2;
    for (int i = args_.depth / 2 + threadIdx.x; i < padded_pairs; i += kThreads) pairs[i] = 0;
    NormalizeRow(args_.norm, 0, reinterpret_cast<float*>(pairs + padded_pairs),
                 [&](int i, float a, float b) { pairs[i / 2] = RoundPair<kType>(a, b); });
  }

  __device__ const uint4* RowPiece(int stage, int slice, int row, int piece) const {
    if constexpr (kNormalizes) return AfterWeights<uint4>() + slice * RowTile::kRowPieces + piece;
    return AfterWeights<RowTile>()[stage].Piece(row, piece);
  }

  __device__ static int FirstWarpWeight() { return Warp() % kWeightWarps * kWarpWeights; }
  __device__ static int FirstWarpRow() { return Warp() / kWeightWarps * kWarpRows; }

  __device__ void Multiply(int stage, int slice, Sums& sums) const {
#pragma unroll
    for (int piece = 0; piece < WeightTile::kRowPieces; piece += 4) {  // 32 terms.
      uint32_t rows[kWarpRows / 8][4];
#pragma unroll
      for (int r = 0; r < kWarpRows / 8; ++r) {
        LoadTiles(rows[r],
                  RowPiece(stage, slice, FirstWarpRow() + 8 * r + Lane() % 8, piece + Lane() / 8));
      }
#pragma unroll
      for (int half = 0; half < 4; half += 2) {
#pragma unroll
        for (int w = 0; w < kWarpWeights / 16; ++w) {
          uint32_t weights[4];
          LoadTiles(weights, Weights(stage).Piece(FirstWarpWeight() + 16 * w + Lane() % 16,
                                                  piece + half + Lane() / 16));
#pragma unroll
          for (int r = 0; r < kWarpRows / 8; ++r) {
            MultiplyTiles<kType>(sums[w][r], weights, rows[r][half], rows[r][half + 1]);
          }
        }
      }
    }
  }

  const MatmulArgs& args_;
  const int live_rows_;
  const int row_tiles_;
  const int tiles_;
  const int slices_;  // Slices of kDepth terms in the whole depth.
};

template <typename Block>
__global__ void __launch_bounds__(Block::kThreads, 1)
    FloatMatmulKernel(const __grid_constant__ MatmulArgs args) {
  if constexpr (Block::kHasExperts) WaitForPreviousKernel();  // It decides which weights to load.
  Block(args).Run();
}

}  // namespace reprise::cuda
