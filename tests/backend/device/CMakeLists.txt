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
  reprise_label_needs(gpu-check kernel_times emulated_cupti)
endif()

if(REPRISE_VULKAN)
  add_dependencies(device_test reprise_vulkan)
  add_executable(vulkan_copy_rate vulkan_copy_rate.cc)
  target_link_libraries(vulkan_copy_rate PRIVATE reprise_vulkan_backend)
  reprise_label_needs(gpu-check vulkan_copy_rate)
endif()

# gpu-check itself is tested on the emulated CUDA device and on lavapipe.
add_executable(emulated_cuda_rates cuda_rates.cc)
target_compile_options(emulated_cuda_rates PRIVATE -O0)
target_link_libraries(emulated_cuda_rates PRIVATE reprise_emulation reprise_gpu)
reprise_use_emulation(emulated_cuda_rates)
set_target_properties(emulated_cuda_rates PROPERTIES
  OUTPUT_NAME cuda_rates RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated
  EXPORT_COMPILE_COMMANDS OFF)
reprise_label_needs(gpu-check device_test emulated_cuda_rates emulated_module host_time reprise)

foreach(name backends faults figures)
  add_test(NAME gpu_check.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND /usr/bin/python3 -m unittest tests.backend.device.gpu_check_${name}_test)
  set_tests_properties(gpu_check.${name} PROPERTIES LABELS gpu-check TIMEOUT 900 ENVIRONMENT
    "REPRISE_TEST_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/scripts")
endforeach()
