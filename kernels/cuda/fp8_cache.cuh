// How the kernels write and read an FP8 cache (see kernels/encodings/kv_cache_type.h).
//
// Attention copies the codes to shared memory as they are, and there widens them to the F16 tile
// that an F16 cache would have filled. All that follows is the same for both, and so are the bits.
#pragma once

#include "kernels/cuda/common.cuh"

namespace reprise::cuda {

// In the place of an F16's sign, exponent and mantissa, a code's bits stand for 2^-8 times its
// value. The pool's scales make up for that.
__device__ inline uint16_t StoredFp8Scale(float scale) {
  return RoundPair<Encoding::kF16>(256 * scale, 0);
}

// Codes 2i and 2i + 1 of `four_codes`, times the stored scale in each half of `scales`. Exact.
__device__ inline uint32_t WidenFp8Pair(uint32_t four_codes, int i, uint32_t scales) {
  const uint32_t sign_extended = PermuteBytes(four_codes, 0, i == 0 ? 0x9180 : 0xb3a2);
  return MultiplyF16Pairs(sign_extended << 7 & InBothHalves(0xbf80), scales);
}

// kWidth columns of one page's keys, or its values, in shared memory. A whole warp calls each
// function, and `seen` is the set of the page's positions that count, as a bit for each.
template <int kWidth>
class SharedFp8Page {
 public:
  // Starts the copy. If no position is seen, `page` is not read.
  __device__ void Load(const KvPool::Fp8Page& page, int head_size, int first_column,
                       uint32_t seen) {
    constexpr int kRowPieces = kWidth / sizeof(uint4);
    const int column = Lane() % kRowPieces * sizeof(uint4);
    const auto* from = static_cast<const uint8_t*>(page.codes) + first_column + column;
#pragma unroll
    for (int first = 0; first < kPagePositions; first += kWarpSize / kRowPieces) {
      const int place = first + Lane() / kRowPieces;
      CopyAsync(&codes_[place][column], from + place * head_size, (seen >> place & 1) != 0);
    }
    const int first_scale = Lane() * kPieceValues;
    if (first_scale < kPagePositions) {
      CopyAsync(scales_ + first_scale, page.scales + first_scale, seen != 0);
    }
  }

  // Writes the page to the tile's rows from `first_row`. An unseen position gives zeros, although
  // its scale may be NaN.
  __device__ void Widen(SharedTile<kChunkPositions, kWidth>& tile, int first_row,
                        uint32_t seen) const {
    constexpr int kRowPieces = kWidth / kPieceValues;
    constexpr int kBatch = 4;  // Loads come first: the compiler cannot move them above a store.
    constexpr int kRowStride = kWarpSize / kRowPieces;
    const int piece = Lane() % kRowPieces;
#pragma unroll 1
    for (int first = 0; first < kPagePositions; first += kBatch * kRowStride) {
      const auto place_of = [&](int i) { return first + i * kRowStride + Lane() / kRowPieces; };
      uint64_t codes[kBatch];
      uint32_t scales[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        codes[i] = reinterpret_cast<const uint64_t*>(codes_[place_of(i)])[piece];
        scales[i] = (seen >> place_of(i) & 1) != 0 ? InBothHalves(scales_[place_of(i)]) : 0;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const auto pair = [&](int p) {
          return WidenFp8Pair(codes[i] >> p / 2 * 32, p % 2, scales[i]);
        };
        *tile.Piece(first_row + place_of(i), piece) = {pair(0), pair(1), pair(2), pair(3)};
      }
    }
  }

 private:
  alignas(16) uint8_t codes_[kPagePositions][kWidth];
  uint16_t scales_[kPagePositions];
};

}  // namespace reprise::cuda
