// What the tensor-core matmuls share: where a tile lies, and what becomes of its sums.
#pragma once

#include <string>

#include "kernels/cuda/epilogue.cuh"

namespace reprise::cuda {

// Where a block's tile lies. In a gated part each 16 weight rows are 8 of the gate and the same 8
// of `up`, which brings both sums for a column to one thread.
struct TilePlace {
  const MatmulArgs::Part* part;
  int first_column;
  int first_row;

  __device__ bool gated() const { return part->up_weight != nullptr; }
  __device__ int Column(int weight_row) const {
    return first_column + (gated() ? weight_row / 16 * 8 + weight_row % 8 : weight_row);
  }
};

constexpr int TileColumns(const MatmulArgs::Part& part, int tile_weights) {
  return part.up_weight != nullptr ? tile_weights / 2 : tile_weights;
}

constexpr int CountWeightTiles(const MatmulArgs::Part& part, int tile_weights) {
  return CountTiles(part.epilogue.out.width, TileColumns(part, tile_weights));
}

constexpr int CountWeightTiles(const MatmulArgs& args, int tile_weights) {
  int tiles = 0;
  for (int i = 0; i < args.part_count; ++i) tiles += CountWeightTiles(args.parts[i], tile_weights);
  return tiles;
}

// Weight tiles are numbered through all the parts. One past the last lies beyond the last part.
__device__ inline TilePlace PlaceTile(const MatmulArgs& args, int tile_weights, int weight_tile,
                                      int first_row) {
  const MatmulArgs::Part* part = args.parts;
  const MatmulArgs::Part* last = args.parts + args.part_count - 1;
  for (; part != last && weight_tile >= CountWeightTiles(*part, tile_weights); ++part) {
    weight_tile -= CountWeightTiles(*part, tile_weights);
  }
  return {part, weight_tile * TileColumns(*part, tile_weights), first_row};
}

// Tiles that share weights are neighbours, so those weights leave device memory once.
template <int kWeights, int kRows>
__device__ TilePlace PlaceTile(const MatmulArgs& args, int tile, int row_tiles) {
  return PlaceTile(args, kWeights, tile / row_tiles, tile % row_tiles * kRows);
}

// What each file adds to MatmulKernels.
std::vector<MatmulKernel> HopperMatmuls(const Queue& queue, const MatmulArgs& args);
std::vector<MatmulKernel> QuantizedMatmuls(const MatmulArgs& args);
std::vector<MatmulKernel> QuantizedHopperMatmuls(const Queue& queue, const MatmulArgs& args);

// Part of a MatmulKernel's name.
inline std::string TileName(int rows, int weights, int stages) {
  return std::to_string(rows) + "x" + std::to_string(weights) + ", " + std::to_string(stages) +
         " stages";
}

// `sums` are a warp's, as MultiplyTiles leaves them, from this weight row and row of the tile on.
template <int kWeightTiles, int kRowTiles>
__device__ void FinishTile(const TilePlace& place, int first_weight, int first_row, int live_rows,
                           const float (&sums)[kWeightTiles][kRowTiles][4]) {
  const Epilogue epilogue = place.part->epilogue;
#pragma unroll
  for (int w = 0; w < kWeightTiles; ++w) {
    const int column = place.Column(first_weight + 16 * w + Lane() / 4);
    if (column >= epilogue.out.width) break;
    const bool has_second = !place.gated() && column + 8 < epilogue.out.width;
    const auto row_of = [&](int i) {
      return place.first_row + first_row + i / 2 * 8 + Lane() % 4 * 2 + i % 2;
    };
    // Loads go first, a batch at a time, because none could start before an earlier store.
    constexpr int kBatch = kRowTiles < 4 ? 2 * kRowTiles : 8;
#pragma unroll
    for (int first = 0; first < 2 * kRowTiles; first += kBatch) {
      float others[kBatch][2] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (row_of(first + i) >= live_rows) continue;
        others[i][0] = LoadOther(epilogue, row_of(first + i), column);
        if (has_second) others[i][1] = LoadOther(epilogue, row_of(first + i), column + 8);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int row = row_of(first + i);
        if (row >= live_rows) break;
        const float(&tile)[4] = sums[w][(first + i) / 2];
        const float second = tile[2 + i % 2];
        if (has_second) Finish(epilogue, row, column + 8, second, others[i][1]);
        Finish(epilogue, row, column, tile[i % 2], place.gated() ? second : others[i][0]);
      }
    }
  }
}

}  // namespace reprise::cuda
