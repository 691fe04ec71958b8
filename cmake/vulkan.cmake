# Sets REPRISE_VULKAN if there are a loader, and headers and a shader compiler that know
# VK_KHR_cooperative_matrix.

# On Debian 12, scripts/build unpacks newer ones here.
set(sdk ${PROJECT_SOURCE_DIR}/.cache/vulkan-sdk)
if(EXISTS ${sdk}/bin/glslc)
  set(Vulkan_GLSLC_EXECUTABLE ${sdk}/bin/glslc)
  set(Vulkan_INCLUDE_DIR ${sdk}/usr/include)
endif()

find_package(Vulkan 1.3.255 QUIET COMPONENTS glslc)
set(REPRISE_VULKAN ${Vulkan_FOUND})
if(REPRISE_VULKAN)
  execute_process(COMMAND ${Vulkan_GLSLC_EXECUTABLE} --version OUTPUT_VARIABLE version)
  string(MD5 REPRISE_GLSLC_ID "${version}")
  if(version MATCHES "20[0-9][0-9]\\.[0-9]+" AND CMAKE_MATCH_0 VERSION_LESS 2023.7)
    set(REPRISE_VULKAN OFF)
  endif()
endif()
