add_library(reprise_engine_harness OBJECT harness.cc)
target_link_libraries(reprise_engine_harness PUBLIC reprise_engine GTest::gtest)

# For every back end: link it, with the harness, beside a definition of BackendsUnderTest().
add_library(reprise_engine_suite OBJECT backend_suite.cc)
target_link_libraries(reprise_engine_suite PUBLIC reprise_engine GTest::gtest)

target_compile_options(reprise_engine_harness PRIVATE -O0)
target_compile_options(reprise_engine_suite PRIVATE -O0)

reprise_test(engine
  SOURCES application_test.cc engine_test.cc load_test.cc speculation_test.cc
  DEPS reprise_bench reprise_engine_harness reprise_engine_suite reprise_host_backends)
