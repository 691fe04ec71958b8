# The conformance suite on the avx512 path, compiled against this folder's immintrin.h.
add_library(reprise_cpu_emulated_avx512 OBJECT ${PROJECT_SOURCE_DIR}/kernels/cpu/kernels.cc)
target_include_directories(reprise_cpu_emulated_avx512 PRIVATE .)
target_compile_definitions(reprise_cpu_emulated_avx512 PRIVATE
  REPRISE_CPU_PATH=emulated_avx512 REPRISE_CPU_avx512)
target_compile_options(reprise_cpu_emulated_avx512 PRIVATE -O1 -Wno-psabi)

add_executable(avx512_emulation_test backends.cc)
target_link_libraries(avx512_emulation_test PRIVATE
  reprise_conformance reprise_cpu_backend reprise_cpu_emulated_avx512 GTest::gtest_main)
# Emulation is slow, so ctest leaves out the eager twins and the longest sums.
gtest_discover_tests(avx512_emulation_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
  NO_PRETTY_VALUES TEST_FILTER "*_fused-*Largest*:*WholeTiles*:Invariance.Of*"
  PROPERTIES LABELS cpu TIMEOUT 600)
