// The compute shaders, compiled to SPIR-V at build time.
#pragma once

#include <cstdint>
#include <span>

namespace reprise::vulkan {

enum class Shader {
  kAttention,
  kCombine,
  kDeltaPrepare,
  kDeltaRecur,
  kElementwise,
  kEmbed,
  kF16Matrices,
  kFold,
  kGather,
  kIntegerMatrices,
  kLoraExpand,
  kLoraShrink,
  kMatmul,
  kMatrixAttention,
  kMatvec,
  kPackedMatmul,
  kPackedMatvec,
  kPermute,
  kPrepareInput,
  kPreviousRow,
  kRopeKvWrite,
  kRoute,
  kSample,
  kSortChoices,
};
inline constexpr int kShaderCount = 24;

std::span<const uint32_t> CodeOf(Shader shader);

}  // namespace reprise::vulkan
