# The suites that every back end must pass, on a real GPU, and programs that measure the card's copy
# rate and the host's time. They need a GPU, so scripts/gpu-check runs them and CTest does not.
add_executable(device_test device_backends.cc every_bucket_test.cc)
target_compile_options(device_test PRIVATE -O0)
target_link_libraries(device_test PRIVATE
  reprise_conformance reprise_engine_suite reprise_deep_model_suite reprise_parity_suite
  reprise_registry GTest::gmock GTest::gtest_main)

add_executable(host_time host_time.cc)
target_link_libraries(host_time PRIVATE reprise_bench)

if(REPRISE_CUDA)
  add_dependencies(device_test reprise_cuda)
  add_executable(cuda_copy_rate cuda_copy_rate.cc)
  target_link_libraries(cuda_copy_rate PRIVATE CUDA::cudart_static)
endif()

if(REPRISE_VULKAN)
  add_dependencies(device_test reprise_vulkan)
  add_executable(vulkan_copy_rate vulkan_copy_rate.cc)
  target_link_libraries(vulkan_copy_rate PRIVATE reprise_vulkan_backend)
endif()
