# Sets REPRISE_VULKAN if there are headers, a loader and a compiler for the Vulkan back end.

find_package(Vulkan QUIET COMPONENTS glslc)
set(REPRISE_VULKAN ${Vulkan_FOUND})
if(REPRISE_VULKAN)
  execute_process(COMMAND ${Vulkan_GLSLC_EXECUTABLE} --version OUTPUT_VARIABLE version)
  string(MD5 REPRISE_GLSLC_ID "${version}")
endif()
