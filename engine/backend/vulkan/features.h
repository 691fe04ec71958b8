// The optional features of a card that the shaders use: subgroups of a known size, a packed dot
// product and cooperative matrices.
#pragma once

#include <vulkan/vulkan.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace reprise::vulkan {

// The sizes of one product of cooperative matrices: M, N and K in Vulkan's terms.
struct FragmentShape {
  uint32_t rows;
  uint32_t columns;
  uint32_t depth;

  bool operator==(const FragmentShape&) const = default;
};

struct Features {
  // The size of the subgroups that a pipeline can rely on, or 1 if there is none. Where a card has
  // several, it is the smallest, which leaves a thread the most registers.
  uint32_t lanes = 1;
  // If the card has several sizes, a pipeline must ask for one, and then has at most so many.
  std::optional<uint32_t> max_sized_subgroups;
  bool has_packed_dot = false;                     // Only if the card has an instruction for it.
  std::optional<FragmentShape> f16_fragments;      // With FP32 sums.
  std::optional<FragmentShape> integer_fragments;  // Of signed bytes, with 32-bit sums.

  // `lanes`, or 1 if a workgroup of this size cannot be made of such subgroups.
  uint32_t LanesFor(uint32_t threads) const;
  // Names how matmuls and attention multiply, such as "F16 matrices 16x16x16, packed integers".
  std::string DescribeArithmetic() const;
};

// `properties` and `extensions` are the card's.
Features FeaturesOf(VkInstance instance, VkPhysicalDevice card,
                    const VkPhysicalDeviceProperties& properties,
                    std::span<const VkExtensionProperties> extensions);

// What vkCreateDevice needs to turn features on.
class FeatureRequest {
 public:
  explicit FeatureRequest(const Features& features);
  FeatureRequest(const FeatureRequest&) = delete;
  FeatureRequest& operator=(const FeatureRequest&) = delete;

  const std::vector<const char*>& extensions() const { return extensions_; }
  const void* chain() const { return chain_; }  // For VkDeviceCreateInfo::pNext.

 private:
  template <typename Structure>
  void Add(const char* extension, Structure& structure) {
    extensions_.push_back(extension);
    structure.pNext = chain_;
    chain_ = &structure;
  }

  std::vector<const char*> extensions_;
  void* chain_ = nullptr;
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups_;
  VkPhysicalDeviceShaderIntegerDotProductFeatures packed_dot_;
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices_;
  VkPhysicalDeviceVulkanMemoryModelFeatures memory_model_;
  VkPhysicalDeviceShaderFloat16Int8Features small_numbers_;
};

}  // namespace reprise::vulkan
