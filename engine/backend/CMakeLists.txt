add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(gpu)
add_subdirectory(reference)
if(REPRISE_VULKAN)
  add_subdirectory(vulkan)
endif()

reprise_library(backend SOURCES link.cc DEPS reprise_graph)
reprise_library(registry
  SOURCES registry.cc
  DEPS reprise_cpu_backend reprise_reference spdlog::spdlog ${CMAKE_DL_LIBS})
