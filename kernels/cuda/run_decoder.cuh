// What the matmuls for quantised weights must share to give the same bits: how a run of 32 weights
// (see panels.cuh) is decoded.
#pragma once

#include <algorithm>
#include <type_traits>

#include "kernels/cuda/panels.cuh"

namespace reprise::cuda {

// Decodes a run's weights to BF16, two at a time, as scale * (code - zero) + rest. `zero` is the
// code whose weight is nearest to 0. In this form no large terms cancel, so each weight's rounding
// error is proportional to the weight. F is a Format.
template <typename F>
class RunDecoder {
 public:
  RunDecoder() = default;
  __device__ explicit RunDecoder(const typename F::Run& run) : codes_(run.codes) {
    const auto& [scales, offsets, zero] = run.factors;
    for (int half = 0; half < 2; ++half) scales_[half] = BothHalves(scales[half]);
    if constexpr (F::kHasZeros) {
      bias_ = InBothHalves(F::RunCodes::kSign | F::RunCodes::k128 | zero);
    } else if constexpr (F::kHasOffsets) {
      static_assert(F::Block::kGroup == kRunValues, "both halves have the same factors");
      constexpr float kCodes = 2 * F::RunCodes::kMiddle;
      // Rounding to BF16 makes `zero` a whole number. With a scale of 0, `zero` saturates at one
      // end of its range, which is harmless because all codes then give the same weight.
      const float zero_share = __saturatef(-offsets[0] * FastReciprocal(kCodes * scales[0]));
      bias_ = BothHalves(fmaf(zero_share, -kCodes, -128));
      rest_ = BothHalves(fmaf(scales[0], -128 - Bf16ToFloat(bias_), offsets[0]));
    }
  }

  __device__ uint32_t Pair(int i) const {
    return MultiplyAddPairs(codes_.Pair(i, bias_), scales_[4 * i / kRunValues], rest_);
  }

 private:
  __device__ static uint32_t BothHalves(float value) {
    return RoundPair<Encoding::kBf16>(value, value);
  }

  typename F::RunCodes codes_;
  uint32_t scales_[2];
  uint32_t bias_ = F::RunCodes::kCentering;  // -(128 + zero)
  uint32_t rest_ = 0;
};

// With 2-bit codes, each half of a run has only four different weights. They are computed in FP32,
// rounded once, and looked up.
template <typename F>
  requires std::is_same_v<typename F::RunCodes, TwoBitCodes>
class RunDecoder<F> {
 public:
  RunDecoder() = default;
  __device__ explicit RunDecoder(const typename F::Run& run) : codes_(run.codes) {
    for (int half = 0; half < 2; ++half) {
      const float scale = run.factors.scales[half], offset = run.factors.offsets[half];
      weights_[half][0] = RoundPair<Encoding::kBf16>(offset, scale + offset);
      weights_[half][1] =
          RoundPair<Encoding::kBf16>(fmaf(scale, 2, offset), fmaf(scale, 3, offset));
    }
  }

  __device__ uint32_t Pair(int i) const {
    return codes_.LookUpPair(i, weights_[4 * i / kRunValues]);
  }

 private:
  TwoBitCodes codes_;
  uint32_t weights_[2][2];
};

// The largest Format::kExtentBytes among the matmul's parts.
inline int LargestExtentBytes(const MatmulArgs& args) {
  int bytes = 0;
  for (int i = 0; i < args.part_count; ++i) {
    bytes = std::max(
        bytes, WithFormat(args.parts[i].encoding, []<typename F>(F) { return F::kExtentBytes; }));
  }
  return bytes;
}

}  // namespace reprise::cuda
