// The layout of a quantised matrix in device memory: its blocks' bits, reordered to suit a warp.
//
// - A panel is 8 rows of the matrix.
// - A slab is 128 consecutive values of each row of a panel.
// - A run is 32 consecutive values of one row. It is stored as codes (the quantised numbers) and
//   factors (their scale and offset).
//
// Lane 4r + c of a warp owns run c of row r of a slab, and so reads only its own codes and factors.
// A slab's size is a multiple of 16 bytes. The last panel and each panel's last slab are padded
// with zeros. A row's scale is repeated among the factors, so a matmul needs nothing but slabs.
#pragma once

#include <cstddef>
#include <type_traits>

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/run_codes.cuh"
#include "kernels/cuda/run_factors.cuh"
#include "kernels/encodings/blocks.h"

namespace reprise::cuda {

// All that the kernels know about one encoding.
//
// A pair of slabs may share "units", as a block of 256 spans two, and those are stored between
// them. So a slab's "extent", the slab together with its units, is one contiguous range that can be
// copied as a whole.
template <typename FileBlock, typename SlabCodes, typename SlabFactors>
struct Format {
  using Block = FileBlock;
  using RunCodes = SlabCodes;
  struct Slab {
    RunCodes codes[kWarpSize];
    SlabFactors factors;
  };

  // Codes start at 0 in a block with offsets, and are centred on 0 in the others.
  static constexpr bool kHasOffsets = block::kHasOffsets<Block>;
  static constexpr int kMiddleCode = kHasOffsets ? RunCodes::kMiddle : 0;
  static constexpr bool kHasZeros = kStoresZeros<SlabFactors>;

  static constexpr int kSlabBytes = sizeof(Slab);
  static constexpr int kRowUnitBytes = SlabFactors::kUnits * sizeof(uint16_t);
  static constexpr int kUnitBytes = kPanelRows * kRowUnitBytes;
  static constexpr int kExtentBytes = kSlabBytes + kUnitBytes;
  static_assert(kSlabBytes % sizeof(uint4) == 0 && kUnitBytes % sizeof(uint4) == 0);
  static_assert((2 * kSlabBytes + kUnitBytes) * Block::kValues <=
                    1.03 * 2 * kSlabDepth * kPanelRows * sizeof(Block),
                "a matrix is about as large as its blocks");

  static constexpr int ExtentStart(int slab) { return slab * kSlabBytes + slab / 2 * kUnitBytes; }
  static constexpr int64_t PanelBytes(int depth) {
    return ExtentStart(CountTiles(depth, kSlabDepth) - 1) + kExtentBytes;
  }

  // Codes and factors for 32 values.
  struct Run {
    RunCodes codes;
    Factors factors;
  };

  // `extent` may point to a copy in shared memory.
  __device__ static Run Load(const std::byte* extent, int slab, int lane) {
    const Slab& from = *reinterpret_cast<const Slab*>(extent + SlabOffset(slab));
    const auto* units = reinterpret_cast<const uint16_t*>(extent + UnitsOffset(slab, lane));
    return {from.codes[lane], from.factors.Get(lane, units, RunInPair(slab, lane))};
  }

  // `block` is the one that holds the lane's run.
  template <typename Source>
  __device__ static void Store(std::byte* extent, int slab, int lane, const Source& block,
                               float row_scale) {
    const int run = RunInPair(slab, lane);
    const int first = run * kRunValues % Source::kValues;
    RunCodes codes = {};
#pragma unroll
    for (int i = 0; i < kRunValues; ++i) {
      if constexpr (std::is_same_v<RunCodes, Fp8Codes>) {
        codes.Set(i, block.codes[first + i]);
      } else {
        codes.Set(i, block.Code(first + i) - kMiddleCode + RunCodes::kMiddle);
      }
    }
    Slab& to = *reinterpret_cast<Slab*>(extent + SlabOffset(slab));
    to.codes[lane] = codes;
    auto* units = reinterpret_cast<uint16_t*>(extent + UnitsOffset(slab, lane));
    if constexpr (block::kHasRowScale<Source>) {
      to.factors.Set(lane, units, block, run, row_scale);
    } else {
      to.factors.Set(lane, units, block, run);
    }
  }

 private:
  static constexpr int RunInPair(int slab, int lane) {
    return (slab & 1) * kSlabRuns + lane % kSlabRuns;
  }
  static constexpr int SlabOffset(int slab) { return (slab & 1) * kUnitBytes; }
  static constexpr int UnitsOffset(int slab, int lane) {
    return (1 - (slab & 1)) * kSlabBytes + lane / kSlabRuns * kRowUnitBytes;
  }
};

// Both FP8 encodings are packed into this format, which spares each matmul a branch.
using Fp8Format = Format<block::Fp8Block, Fp8Codes, Fp8Factors>;

// Returns visit(format) for a quantised encoding.
template <typename Visit>
constexpr auto WithFormat(Encoding encoding, Visit visit) {
  switch (encoding) {
    case Encoding::kQ4_0:
      return visit(Format<block::Q4_0, Codes<4>, F16Factors<false>>());
    case Encoding::kQ4_1:
      return visit(Format<block::Q4_1, Codes<4>, F16Factors<true>>());
    case Encoding::kQ5_0:
      return visit(Format<block::Q5_0, Codes<5>, F16Factors<false>>());
    case Encoding::kQ5_1:
      return visit(Format<block::Q5_1, Codes<5>, F16Factors<true>>());
    case Encoding::kQ4_K:
      return visit(Format<block::Q4_K, Codes<4>, SixBitFactors>());
    case Encoding::kQ5_K:
      return visit(Format<block::Q5_K, Codes<5>, SixBitFactors>());
    case Encoding::kQ6_K:
      return visit(Format<block::Q6_K, Codes<6>, ByteFactors>());
    case Encoding::kMxfp4:
      return visit(Format<block::Mxfp4, FloatCodes, ExponentFactors>());
    case Encoding::kQ2_K:
      return visit(Format<block::Q2_K, TwoBitCodes, NibbleFactors>());
    case Encoding::kQ3_K:
      return visit(Format<block::Q3_K, Codes<3>, SixBitScalePairs>());
    case Encoding::kIq4_Nl:
      return visit(Format<block::Iq4_Nl, Iq4Codes, F16Factors<false>>());
    case Encoding::kIq4_Xs:
      return visit(Format<block::Iq4_Xs, Iq4Codes, SplitScales>());
    case Encoding::kNvfp4:
      return visit(Format<block::Nvfp4, FloatCodes, Nvfp4Factors>());
    case Encoding::kFp8:
    case Encoding::kFp8Block:
      return visit(Fp8Format());
    case Encoding::kInt4G32:
      return visit(Format<block::Int4<32>, Codes<4>, Int4Factors<32>>());
    case Encoding::kInt4G64:
      return visit(Format<block::Int4<64>, Codes<4>, Int4Factors<64>>());
    case Encoding::kInt4G128:
      return visit(Format<block::Int4<128>, Codes<4>, Int4Factors<128>>());
    case Encoding::kQ8_0:
    case Encoding::kF32:  // The float types never come here. With no default, a new encoding that
    case Encoding::kF16:  // has no format fails the build.
    case Encoding::kBf16:
      break;
  }
  return visit(Format<block::Q8_0, Codes<8>, F16Factors<false>>());
}

}  // namespace reprise::cuda
