# The sources alone, because the emulation in tests/cuda compiles them too.
add_library(reprise_cuda_kernel_sources INTERFACE)
target_sources(reprise_cuda_kernel_sources INTERFACE
  attention.cu epilogue.cu gather.cu matmul.cu matmul_f32.cu matmul_quantized.cu norm.cu panels.cu
  probe.cu rope.cu sample.cu)

if(REPRISE_CUDA)
  add_library(reprise_cuda_kernels STATIC)
  target_link_libraries(reprise_cuda_kernels
    PRIVATE reprise_cuda_kernel_sources PUBLIC CUDA::cudart_static)
  # A multiply and an add are fused only where the source says fmaf, so that two kernels that share
  # a function round alike. A register spill fails the build.
  target_compile_options(reprise_cuda_kernels PRIVATE
    --expt-relaxed-constexpr --fmad=false
    --Werror=all-warnings --ptxas-options=--warn-on-spills
    "--compiler-options=-Wall,-Wextra,-Wno-missing-field-initializers")
  # The linter reads the kernels as the emulation compiles them.
  set_target_properties(reprise_cuda_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
