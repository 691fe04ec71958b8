# The conformance suite on the avx512 kernels, compiled against this folder's immintrin.h so that
# they run on any processor. Unrolling changes no result, and here it would make compiling ten times
# slower, so REPRISE_UNROLL is empty.
add_library(reprise_cpu_emulated_avx512 OBJECT ${PROJECT_SOURCE_DIR}/kernels/cpu/kernels.cc)
target_include_directories(reprise_cpu_emulated_avx512 PRIVATE .)
target_compile_definitions(reprise_cpu_emulated_avx512 PRIVATE
  REPRISE_CPU_PATH=emulated_avx512 REPRISE_CPU_avx512 REPRISE_UNROLL=)
target_compile_options(reprise_cpu_emulated_avx512 PRIVATE -O1 -Wno-psabi)

# Emulation is slow, so CTest leaves out the eager variants and the longest sums.
reprise_test(avx512_emulation LABEL cpu FILTER "*_fused-*Largest*:*WholeTiles*:Invariance*.Of*"
  SOURCES backends.cc
  DEPS reprise_conformance reprise_cpu_backend reprise_cpu_emulated_avx512)
