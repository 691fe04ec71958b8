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
  kFold,
  kGather,
  kKvWrite,
  kMatmul,
  kMatvec,
  kNorm,
  kPermute,
  kRope,
  kRoute,
  kSample,
  kSortChoices,
};
inline constexpr int kShaderCount = 17;

std::span<const uint32_t> CodeOf(Shader shader);

}  // namespace reprise::vulkan
