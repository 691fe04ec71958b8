// The ways in which a slab (see panels.cuh) stores its runs' factors.
//
// In each, Set copies a run's factors from its block into zeroed memory, and Get returns them.
// `run` counts the row's eight runs in a pair of slabs. `units` are the kUnits 16-bit words that
// those runs share: usually the F16 multipliers of a block of 256 values. Set also takes the row's
// scale if the block has one.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/common.cuh"
#include "kernels/encodings/blocks.h"

namespace reprise::cuda {

// The scale and the offset of each half of a run, with exactly the values that block::Value uses.
struct Factors {
  float scales[2];
  float offsets[2] = {};
  int zero = 0;  // The code whose value is 0, in an encoding that stores it.
};

inline constexpr int kRunValues = 32;
inline constexpr int kSlabRuns = kWarpSize / kPanelRows;  // In each row.
static_assert(kSlabRuns * kRunValues == kSlabDepth);

// Twelve bits for each lane.
struct TwelveBitFields {
  // The lane's field must still be zero.
  __device__ void Set(int lane, int field) {
    const int bits = field << lane % 2 * 4;
    bytes[3 * lane / 2] |= bits & 255;
    bytes[3 * lane / 2 + 1] |= bits >> 8;
  }
  // The bits above the field are arbitrary.
  __device__ int Get(int lane) const {
    return (bytes[3 * lane / 2 + 1] << 8 | bytes[3 * lane / 2]) >> lane % 2 * 4;
  }

  uint8_t bytes[kWarpSize * 12 / 8];
};

template <bool kHasOffsets>
struct F16Factors {
  static constexpr int kUnits = 0;

  template <typename Block>
  __device__ void Set(int lane, uint16_t* /*units*/, const Block& block, int /*run*/) {
    values[lane] = block.scale;
    if constexpr (kHasOffsets) values[lane] |= uint32_t{block.offset} << 16;
  }
  __device__ Factors Get(int lane, const uint16_t* /*units*/, int /*run*/) const {
    const uint32_t both = values[lane];
    const float scale = WidenF16(both);
    const float offset = kHasOffsets ? WidenF16(both >> 16) : 0;
    return {{scale, scale}, {offset, offset}};
  }

  std::conditional_t<kHasOffsets, uint32_t, uint16_t> values[kWarpSize];
};

struct SixBitFactors {
  static constexpr int kUnits = 2;

  __device__ void Set(int lane, uint16_t* units, const block::SixBitFactors& block, int run) {
    fields.Set(lane, block.OffsetUnits(run) << 6 | block.ScaleUnits(run));
    if (run != 0) return;
    units[0] = block.scale_unit;
    units[1] = block.offset_unit;
  }
  __device__ Factors Get(int lane, const uint16_t* units, int /*run*/) const {
    const int bits = fields.Get(lane);
    const uint32_t both = *reinterpret_cast<const uint32_t*>(units);
    const float scale = WidenF16(both) * (bits & 63);
    const float offset = -(WidenF16(both >> 16) * (bits >> 6 & 63));
    return {{scale, scale}, {offset, offset}};
  }

  TwelveBitFields fields;
};

struct ByteFactors {
  static constexpr int kUnits = 1;

  __device__ void Set(int lane, uint16_t* units, const block::Q6_K& block, int run) {
    for (int half = 0; half < 2; ++half) scales[lane][half] = block.scale_units[2 * run + half];
    if (run == 0) units[0] = block.scale_unit;
  }
  __device__ Factors Get(int lane, const uint16_t* units, int /*run*/) const {
    const float unit = WidenF16(units[0]);
    return {{unit * scales[lane][0], unit * scales[lane][1]}};
  }

  int8_t scales[kWarpSize][2];
};

struct ExponentFactors {
  static constexpr int kUnits = 0;

  __device__ void Set(int lane, uint16_t* /*units*/, const block::Mxfp4& block, int /*run*/) {
    exponents[lane] = block.exponent;
  }
  __device__ Factors Get(int lane, const uint16_t* /*units*/, int /*run*/) const {
    const float scale = block::Mxfp4{exponents[lane]}.Scale(0);
    return {{scale, scale}};
  }

  uint8_t exponents[kWarpSize];
};

struct NibbleFactors {
  static constexpr int kUnits = 2;

  __device__ void Set(int lane, uint16_t* units, const block::Q2_K& block, int run) {
    nibbles[lane] = block.units[2 * run + 1] << 8 | block.units[2 * run];
    if (run != 0) return;
    units[0] = block.scale_unit;
    units[1] = block.offset_unit;
  }
  __device__ Factors Get(int lane, const uint16_t* units, int /*run*/) const {
    const int bits = nibbles[lane];
    const uint32_t both = *reinterpret_cast<const uint32_t*>(units);
    const float scale_unit = WidenF16(both), offset_unit = -WidenF16(both >> 16);
    return {{scale_unit * (bits & 15), scale_unit * (bits >> 8 & 15)},
            {offset_unit * (bits >> 4 & 15), offset_unit * (bits >> 12)}};
  }

  uint16_t nibbles[kWarpSize];
};

// What is added to a signed 6-bit scale to store it.
inline constexpr int kSixBitMiddle = 32;

struct SixBitScalePairs {
  static constexpr int kUnits = 1;

  __device__ void Set(int lane, uint16_t* units, const block::Q3_K& block, int run) {
    fields.Set(lane, (block.ScaleUnits(2 * run + 1) + kSixBitMiddle) << 6 |
                         (block.ScaleUnits(2 * run) + kSixBitMiddle));
    if (run == 0) units[0] = block.scale_unit;
  }
  __device__ Factors Get(int lane, const uint16_t* units, int /*run*/) const {
    const int bits = fields.Get(lane);
    const float unit = WidenF16(units[0]);
    return {{unit * ((bits & 63) - kSixBitMiddle), unit * ((bits >> 6 & 63) - kSixBitMiddle)}};
  }

  TwelveBitFields fields;
};

// A 6-bit scale for each run. Those would not fill whole pieces of 16 bytes, so the slab has only
// their low four bits, and units[1] has the top two bits of the block's eight scales.
struct SplitScales {
  static constexpr int kUnits = 2;

  __device__ void Set(int lane, uint16_t* units, const block::Iq4_Xs& block, int run) {
    nibbles[lane / 2] |= (block.ScaleUnits(run) & 15) << lane % 2 * 4;
    if (run != 0) return;
    units[0] = block.scale_unit;
    units[1] = block.high_units[1] << 8 | block.high_units[0];
  }
  __device__ Factors Get(int lane, const uint16_t* units, int run) const {
    const uint32_t both = *reinterpret_cast<const uint32_t*>(units);
    const int top = both >> (16 + 2 * run) & 3;
    const int low = nibbles[lane / 2] >> lane % 2 * 4 & 15;
    const float scale = WidenF16(both) * ((top << 4 | low) - kSixBitMiddle);
    return {{scale, scale}};
  }

  uint8_t nibbles[kWarpSize / 2];
};

// Two E4M3 scales for each run. The units are the row's FP32 scale.
struct Nvfp4Factors {
  static constexpr int kUnits = 2;

  __device__ void Set(int lane, uint16_t* units, const block::Nvfp4& block, int run,
                      float row_scale) {
    const int group = run % 2 * 2;
    pairs[lane] = (block.scales[group + 1] << 8 | block.scales[group]) & 0x7f7f;
    if (run == 0) *reinterpret_cast<float*>(units) = row_scale;
  }
  __device__ Factors Get(int lane, const uint16_t* units, int /*run*/) const {
    const float row_scale = *reinterpret_cast<const float*>(units);
    // As an F16, a scale is 2^-7 times block::Nvfp4::Scale.
    const auto scale = [&](int f16) { return WidenF16(f16 & 0x3f80) * 128 * row_scale; };
    return {{scale(pairs[lane] << 7), scale(pairs[lane] >> 1)}};
  }

  uint16_t pairs[kWarpSize];
};

// An FP32 scale for each row of the slab.
struct Fp8Factors {
  static constexpr int kUnits = 0;

  template <typename Block>
  __device__ void Set(int lane, uint16_t* /*units*/, const Block& block, int /*run*/,
                      float row_scale = 1) {
    scales[lane / kSlabRuns] = block.Scale(0) * row_scale;
  }
  __device__ Factors Get(int lane, const uint16_t* /*units*/, int /*run*/) const {
    return {{scales[lane / kSlabRuns], scales[lane / kSlabRuns]}};
  }

  float scales[kPanelRows];
};

// A 16-bit scale for each group. The zeros would not fill whole pieces of 16 bytes, so they are in
// the units: a nibble for each run or two runs, which repeats the zero of a group of 128.
template <int kGroup>
struct Int4Factors {
  static constexpr int kGroupRuns = kGroup / kRunValues;
  static constexpr int kNibbleRuns = kGroupRuns == 1 ? 1 : 2;
  static constexpr int kUnits = 2 / kNibbleRuns;

  // Two threads pack a pair of slabs, so each writes only its own bytes.
  __device__ void Set(int lane, uint16_t* units, const block::Int4<kGroup>& block, int run) {
    const int group = run / kGroupRuns % 2, nibble = run / kNibbleRuns;
    scales[lane / kGroupRuns] = block.ScaleBits(group);
    reinterpret_cast<uint8_t*>(units)[nibble / 2] |= block.Zero(group) << nibble % 2 * 4;
  }
  __device__ Factors Get(int lane, const uint16_t* units, int run) const {
    using Zeros = std::conditional_t<kUnits == 2, uint32_t, uint16_t>;
    const int zero = *reinterpret_cast<const Zeros*>(units) >> run / kNibbleRuns * 4 & 15;
    const uint16_t bits = scales[lane / kGroupRuns];
    const float scale = bits >= block::kBf16ScaleFlag ? block::Int4Scale(bits) : WidenF16(bits);
    return {{scale, scale}, {-(scale * zero), -(scale * zero)}, zero};
  }

  uint16_t scales[kWarpSize / kGroupRuns];
};

// Whether Factors::zero is set.
template <typename SlabFactors>
inline constexpr bool kStoresZeros = false;
template <int kGroup>
inline constexpr bool kStoresZeros<Int4Factors<kGroup>> = true;

}  // namespace reprise::cuda
