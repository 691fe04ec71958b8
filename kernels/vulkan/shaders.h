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
  kMatmul,
  kMatrixAttention,
  kMatvec,
  kPackedMatmul,
  kPackedMatvec,
  kPermute,
  kPrepareInput,
  kRopeKvWrite,
  kRoute,
  kSample,
  kSortChoices,
};
inline constexpr int kShaderCount = 21;

std::span<const uint32_t> CodeOf(Shader shader);

}  // namespace reprise::vulkan
