add_compile_options(${REPRISE_SANITIZER_FLAGS})

add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(encodings)
if(REPRISE_VULKAN)
  add_subdirectory(vulkan)
endif()
