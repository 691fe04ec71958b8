// Vulkan's ways of asking a driver what it has.
#pragma once

#include <vulkan/vulkan.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace reprise::vulkan {

// Calls a Vulkan enumeration function twice: for the count, then for the items, which start as
// copies of `blank`.
template <typename T, typename List, typename... Arguments>
std::vector<T> ListOf(const T& blank, List list, Arguments... arguments) {
  uint32_t count = 0;
  list(arguments..., &count, nullptr);
  std::vector<T> items(count, blank);
  list(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

// Queries one of the structures that extend VkPhysicalDeviceProperties2.
template <typename Properties>
Properties PropertiesOf(VkPhysicalDevice card, VkStructureType type) {
  Properties properties = {.sType = type};
  VkPhysicalDeviceProperties2 chain = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &properties};
  vkGetPhysicalDeviceProperties2(card, &chain);
  return properties;
}

inline bool Has(std::span<const VkExtensionProperties> extensions, std::string_view name) {
  return std::ranges::any_of(extensions, [&](const VkExtensionProperties& extension) {
    return extension.extensionName == name;
  });
}

}  // namespace reprise::vulkan
