// The compute shaders, compiled to SPIR-V at build time.
#pragma once

#include <cstdint>
#include <span>

namespace reprise::vulkan {

enum class Shader {
  kAttention,
  kCombine,
  kEmbed,
  kFold,
  kGather,
  kKvWrite,
  kMatmul,
  kMatvec,
  kNorm,
  kRope,
  kSample,
};
inline constexpr int kShaderCount = 11;

std::span<const uint32_t> CodeOf(Shader shader);

}  // namespace reprise::vulkan
