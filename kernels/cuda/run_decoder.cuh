// What the matmuls for quantised weights share, and so what decides their bits: how a run is
// decoded, and how many chains a sum has.
#pragma once

#include <algorithm>

#include "kernels/cuda/panels.cuh"

namespace reprise::cuda {

inline constexpr int kChains = 4;

// A run's weights, two at a time: scale * (code - zero) + rest, where `zero` is the code whose
// weight is nearest to 0. Nothing large cancels, so a weight's rounding error is in proportion to
// it.
template <typename F>
class RunDecoder {
 public:
  RunDecoder() = default;
  __device__ explicit RunDecoder(const typename F::Run& run) : codes_(run.codes) {
    const auto& [scales, offset] = run.factors;
    for (int half = 0; half < 2; ++half) scales_[half] = BothHalves(scales[half]);
    if constexpr (F::kHasOffsets) {
      constexpr float kCodes = 2 * F::RunCodes::kMiddle;
      // Rounding makes `zero` a whole number. A scale of 0 gives one of the limits, and any will
      // do.
      const float zero_share = __saturatef(-offset * FastReciprocal(kCodes * scales[0]));
      bias_ = BothHalves(fmaf(zero_share, -kCodes, -128));
      rest_ = BothHalves(fmaf(scales[0], -128 - Bf16ToFloat(bias_), offset));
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

inline int LargestExtentBytes(const MatmulArgs& args) {
  int bytes = 0;
  for (int i = 0; i < args.part_count; ++i) {
    bytes = std::max(
        bytes, WithFormat(args.parts[i].encoding, []<typename F>(F) { return F::kExtentBytes; }));
  }
  return bytes;
}

}  // namespace reprise::cuda
