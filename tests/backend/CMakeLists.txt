add_subdirectory(conformance)
add_subdirectory(cpu)
add_subdirectory(cuda)
if(REPRISE_CUDA OR REPRISE_VULKAN)
  add_subdirectory(device)
endif()
if(REPRISE_VULKAN)
  add_subdirectory(vulkan)
endif()

# For scripts/compare_kl.py.
add_executable(write_logits write_logits.cc)
target_link_libraries(write_logits PRIVATE reprise_loader reprise_registry)
