# The suites that every back end inherits, on a real GPU. CTest does not know this program:
# scripts/gpu-check runs it, and without a GPU it fails.
add_executable(device_test device_backends.cc every_bucket_test.cc)
target_link_libraries(device_test PRIVATE
  reprise_conformance reprise_engine_harness reprise_engine_suite reprise_parity_suite
  reprise_registry GTest::gmock GTest::gtest_main)
add_dependencies(device_test reprise_cuda)

add_executable(copy_rate copy_rate.cc)
target_link_libraries(copy_rate PRIVATE CUDA::cudart_static)
