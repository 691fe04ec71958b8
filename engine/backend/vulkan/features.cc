#include "engine/backend/vulkan/features.h"

#include <bit>
#include <tuple>

#include "engine/backend/vulkan/queries.h"
#include "engine/base/status.h"

namespace reprise::vulkan {
namespace {

// Attention gives each query eight lanes of one subgroup, and no card with matrices has over 64.
constexpr uint32_t kMinMatrixLanes = 8, kMaxMatrixLanes = 64;

constexpr uint32_t kAmd = 0x1002, kIntel = 0x8086, kNvidia = 0x10de;  // PCI's numbers.

// A structure of features, as an extension names it.
template <typename Structure>
struct Extension {
  const char* name;
  VkStructureType type;
};

constexpr Extension<VkPhysicalDeviceSubgroupSizeControlFeatures> kSubgroupSizes = {
    VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME,
    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
constexpr Extension<VkPhysicalDeviceShaderIntegerDotProductFeatures> kPackedDot = {
    VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME,
    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
constexpr Extension<VkPhysicalDeviceCooperativeMatrixFeaturesKHR> kMatrices = {
    VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME,
    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
constexpr Extension<VkPhysicalDeviceVulkanMemoryModelFeatures> kMemoryModel = {
    VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME,
    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES};
constexpr Extension<VkPhysicalDeviceShaderFloat16Int8Features> kSmallNumbers = {
    VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME,
    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES};

// The largest fragments of these types that the shaders can use, and of those the tallest.
std::optional<FragmentShape> BestFragments(
    std::span<const VkCooperativeMatrixPropertiesKHR> offered, VkComponentTypeKHR numbers,
    VkComponentTypeKHR sums, uint32_t max_depth) {
  const auto fits = [](uint32_t size, uint32_t most) {
    return std::has_single_bit(size) && size >= 8 && size <= most;
  };
  const auto rank = [](FragmentShape shape) {
    return std::tuple(shape.rows * shape.columns * shape.depth, shape.rows);
  };
  std::optional<FragmentShape> best;
  for (const VkCooperativeMatrixPropertiesKHR& one : offered) {
    const FragmentShape shape = {one.MSize, one.NSize, one.KSize};
    if (one.scope == VK_SCOPE_SUBGROUP_KHR && !one.saturatingAccumulation && one.AType == numbers &&
        one.BType == numbers && one.CType == sums && one.ResultType == sums &&
        fits(shape.rows, 16) && fits(shape.columns, 16) && fits(shape.depth, max_depth) &&
        (!best || rank(shape) > rank(*best))) {
      best = shape;
    }
  }
  return best;
}

class FeatureFinder {
 public:
  FeatureFinder(VkInstance instance, VkPhysicalDevice card,
                const VkPhysicalDeviceProperties& properties,
                std::span<const VkExtensionProperties> extensions)
      : instance_(instance), card_(card), properties_(properties), extensions_(extensions) {}

  Features Find() const {
    Features features = {.has_packed_dot =
                             DotProducts().integerDotProduct4x8BitPackedSignedAccelerated != 0};
    FindSubgroups(features);
    if (features.lanes >= kMinMatrixLanes && features.lanes <= kMaxMatrixLanes) {
      FindFragments(features);
    }
    if (!IsKnownToHaveMatrixCores(features)) features.f16_fragments.reset();
    return features;
  }

 private:
  // All false if the card lacks the extension.
  template <typename Structure>
  Structure Query(const Extension<Structure>& extension) const {
    Structure features = {.sType = extension.type};
    VkPhysicalDeviceFeatures2 chain = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &features};
    if (Has(extensions_, extension.name)) vkGetPhysicalDeviceFeatures2(card_, &chain);
    return features;
  }

  // All false if the card has no dot product.
  VkPhysicalDeviceShaderIntegerDotProductProperties DotProducts() const {
    if (!Query(kPackedDot).shaderIntegerDotProduct) return {};
    return PropertiesOf<VkPhysicalDeviceShaderIntegerDotProductProperties>(
        card_, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES);
  }

  // Some drivers emulate matrices slowly on cards that have none, and some old ones load them
  // wrongly. Integer matrices must prove themselves in a trial. F16 matrices have no rival with the
  // same bits, so they are used only where they are known to be real. Such cards also have the 33
  // KiB of shared memory that attention may take. A software driver has them for the tests' sake.
  bool IsKnownToHaveMatrixCores(const Features& features) const {
    if (properties_.vendorID == kAmd) {  // RDNA 3 brought both.
      return DotProducts().integerDotProduct4x8BitPackedMixedSignednessAccelerated;
    }
    if (properties_.vendorID == kIntel) {  // Xe2 is the first without subgroups of 8.
      return features.lanes >= 16 && VK_API_VERSION_MAJOR(properties_.driverVersion) >= 25;
    }
    return properties_.vendorID == kNvidia || properties_.vendorID == VK_VENDOR_ID_MESA;
  }

  void FindSubgroups(Features& features) const {
    const auto control = Query(kSubgroupSizes);
    if (!control.computeFullSubgroups) return;
    const auto sizes = PropertiesOf<VkPhysicalDeviceSubgroupSizeControlProperties>(
        card_, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
    if (sizes.minSubgroupSize != sizes.maxSubgroupSize) {
      if (!control.subgroupSizeControl) return;
      if ((sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0) return;
      features.max_sized_subgroups = sizes.maxComputeWorkgroupSubgroups;
    }
    features.lanes = sizes.minSubgroupSize;
  }

  void FindFragments(Features& features) const {
    // Matrices need Vulkan's memory model, under which the other shaders' atomics need its scope.
    if (!Query(kMatrices).cooperativeMatrix || !Query(kMemoryModel).vulkanMemoryModelDeviceScope)
      return;
    const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
        vkGetInstanceProcAddr(instance_, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
    if (list == nullptr) return;
    auto offered = ListOf<VkCooperativeMatrixPropertiesKHR>(
        {.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR,
         .scope = VK_SCOPE_SUBGROUP_KHR},
        list, card_);
    // Attention needs a chunk to have a fragment's columns for each of its subgroups.
    std::erase_if(offered, [&](const VkCooperativeMatrixPropertiesKHR& one) {
      return one.NSize > features.lanes;
    });
    const auto numbers = Query(kSmallNumbers);
    if (numbers.shaderFloat16) {
      features.f16_fragments =
          BestFragments(offered, VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR, 16);
    }
    // The integer sums are scaled in FP32 fragments of the same rows and columns.
    const std::optional<FragmentShape> floats = features.f16_fragments;
    if (!numbers.shaderInt8 || !floats) return;
    std::erase_if(offered, [&](const VkCooperativeMatrixPropertiesKHR& one) {
      return one.MSize != floats->rows || one.NSize != floats->columns;
    });
    features.integer_fragments =
        BestFragments(offered, VK_COMPONENT_TYPE_SINT8_KHR, VK_COMPONENT_TYPE_SINT32_KHR, 32);
  }

  VkInstance instance_;
  VkPhysicalDevice card_;
  const VkPhysicalDeviceProperties& properties_;
  std::span<const VkExtensionProperties> extensions_;
};

std::string TextOf(FragmentShape shape) {
  return Cat(shape.rows, "x", shape.columns, "x", shape.depth);
}

}  // namespace

uint32_t Features::LanesFor(uint32_t threads) const {
  return threads % lanes == 0 && threads / lanes <= max_sized_subgroups.value_or(threads) ? lanes
                                                                                          : 1;
}

std::string Features::DescribeArithmetic() const {
  return Cat(f16_fragments ? Cat("F16 matrices ", TextOf(*f16_fragments)) : "FP32 floats", ", ",
             integer_fragments ? Cat("integer matrices ", TextOf(*integer_fragments), " and ") : "",
             has_packed_dot ? "packed" : "plain", " integers");
}

Features FeaturesOf(VkInstance instance, VkPhysicalDevice card,
                    const VkPhysicalDeviceProperties& properties,
                    std::span<const VkExtensionProperties> extensions) {
  return FeatureFinder(instance, card, properties, extensions).Find();
}

FeatureRequest::FeatureRequest(const Features& features)
    : subgroups_{.sType = kSubgroupSizes.type,
                 .subgroupSizeControl = features.max_sized_subgroups.has_value(),
                 .computeFullSubgroups = VK_TRUE},
      packed_dot_{.sType = kPackedDot.type, .shaderIntegerDotProduct = VK_TRUE},
      matrices_{.sType = kMatrices.type, .cooperativeMatrix = VK_TRUE},
      memory_model_{.sType = kMemoryModel.type,
                    .vulkanMemoryModel = VK_TRUE,
                    .vulkanMemoryModelDeviceScope = VK_TRUE},
      small_numbers_{.sType = kSmallNumbers.type,
                     .shaderFloat16 = VK_TRUE,
                     .shaderInt8 = features.integer_fragments.has_value()} {
  if (features.lanes > 1) Add(kSubgroupSizes.name, subgroups_);
  if (features.has_packed_dot) Add(kPackedDot.name, packed_dot_);
  if (features.f16_fragments || features.integer_fragments) {
    Add(kMatrices.name, matrices_);
    Add(kMemoryModel.name, memory_model_);
    Add(kSmallNumbers.name, small_numbers_);
  }
}

}  // namespace reprise::vulkan
