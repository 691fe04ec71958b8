reprise_library(vulkan_backend DEPS reprise_gpu reprise_shaders spdlog::spdlog Vulkan::Vulkan)
add_dependencies(reprise_vulkan_backend reprise_build_id)
target_include_directories(reprise_vulkan_backend PRIVATE ${PROJECT_BINARY_DIR})

# A module, so that one binary runs with or without a Vulkan loader.
add_library(reprise_vulkan MODULE module.cc)
target_link_libraries(reprise_vulkan PRIVATE reprise_vulkan_backend)
target_link_options(reprise_vulkan PRIVATE LINKER:--no-undefined)
