// Makes lavapipe pose as a card with larger cooperative matrices. REPRISE_TEST_FRAGMENTS names
// their rows, their columns and the depth of the integer ones, as in "16x16x32". CMakeLists.txt
// lists the sizes for which the shaders are compiled with this folder's fragments.glsl.
#pragma once

#include <vulkan/vulkan.h>

#include <cstdint>
#include <vector>

#include "kernels/vulkan/shaders.h"

namespace reprise::vulkan {

bool EmulatesMatrices();

// Takes the place of vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR.
VkResult ListEmulatedMatrices(VkPhysicalDevice card, uint32_t* count,
                              VkCooperativeMatrixPropertiesKHR* list);

// Empty if the shader's own code is to run.
std::vector<uint32_t> EmulatedCodeOf(Shader shader);

}  // namespace reprise::vulkan
