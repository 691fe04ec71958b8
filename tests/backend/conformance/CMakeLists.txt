# The conformance suite. A test program runs it by linking this library with a definition of
# BackendsUnderTest().
add_library(reprise_conformance OBJECT
  attention_test.cc body_and_tail_test.cc column_order_test.cc conformance.cc delta_net_test.cc
  experts_test.cc fp8_cache_test.cc invariance_test.cc linear_cases.cc linear_test.cc lora_test.cc
  masks_and_biases_test.cc previous_row_test.cc quantized_test.cc rowwise_test.cc sample_test.cc)
target_compile_options(reprise_conformance PRIVATE -O0)
target_link_libraries(reprise_conformance PUBLIC reprise_random_blocks reprise_verify GTest::gtest)

reprise_test(conformance
  SOURCES reference_sampler_test.cc
  DEPS reprise_conformance reprise_host_backends)
