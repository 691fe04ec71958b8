# The programs that scripts/gpu-check runs on a card: the suites that every back end must pass, and
# those that measure the card's rates, its kernels and the host's time.
add_executable(device_test device_backends.cc every_bucket_test.cc)
target_compile_options(device_test PRIVATE -O0)
target_link_libraries(device_test PRIVATE
  reprise_conformance reprise_engine_suite reprise_deep_model_suite reprise_parity_suite
  reprise_registry GTest::gmock GTest::gtest_main)

add_executable(host_time host_time.cc)
target_link_libraries(host_time PRIVATE reprise_bench)

if(REPRISE_CUDA)
  add_dependencies(device_test reprise_cuda)
  add_executable(cuda_rates cuda_rates.cc)
  target_link_libraries(cuda_rates PRIVATE reprise_gpu CUDA::cublasLt CUDA::cudart_static)
endif()

if(TARGET CUDA::cupti)
  add_executable(kernel_times kernel_times.cc kernel_trace.cc)
  target_compile_options(kernel_times PRIVATE -O0)
  target_link_libraries(kernel_times PRIVATE reprise_loader reprise_registry CUDA::cupti)
endif()

if(REPRISE_VULKAN)
  add_dependencies(device_test reprise_vulkan)
  add_executable(vulkan_copy_rate vulkan_copy_rate.cc)
  target_link_libraries(vulkan_copy_rate PRIVATE reprise_vulkan_backend)
endif()
