// What the tensor-core matmuls share: where a tile lies, and what becomes of its sums.
#pragma once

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

// Tiles that share weights are neighbours, so those weights leave device memory once.
template <int kWeights, int kRows>
__device__ TilePlace PlaceTile(const MatmulArgs& args, int tile, int row_tiles) {
  const MatmulArgs::Part* part = args.parts;
  int weight_tile = tile / row_tiles;
  for (; weight_tile >= CountWeightTiles(*part, kWeights); ++part) {
    weight_tile -= CountWeightTiles(*part, kWeights);
  }
  return {part, weight_tile * TileColumns(*part, kWeights), tile % row_tiles * kRows};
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
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) {
      const int row = place.first_row + first_row + i / 2 * 8 + Lane() % 4 * 2 + i % 2;
      if (row >= live_rows) break;
      const float first = sums[w][i / 2][i % 2];
      const float second = sums[w][i / 2][2 + i % 2];
      const float other = place.gated() ? second : LoadOther(epilogue, row, column);
      if (has_second) {
        Finish(epilogue, row, column + 8, second, LoadOther(epilogue, row, column + 8));
      }
      Finish(epilogue, row, column, first, other);
    }
  }
}

}  // namespace reprise::cuda
