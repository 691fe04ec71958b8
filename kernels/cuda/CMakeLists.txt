# The list of sources is a target of its own, because tests/backend/cuda/emulation also compiles it.
add_library(reprise_cuda_kernel_sources INTERFACE)
target_sources(reprise_cuda_kernel_sources INTERFACE
  attention.cu epilogue.cu gather.cu matmul.cu matmul_f32.cu matmul_hopper.cu matmul_quantized.cu
  matmul_quantized_hopper.cu norm.cu panels.cu probe.cu rope.cu sample.cu)

if(REPRISE_CUDA)
  get_target_property(for_every_card reprise_cuda_kernel_sources INTERFACE_SOURCES)
  # The Hopper kernels are compiled even when REPRISE_HOPPER_KERNELS is off. The emulation replaces
  # hopper_ptx.cuh, so this is the only check that their PTX assembles and that they do not spill.
  set(for_hopper ${for_every_card})
  list(FILTER for_hopper INCLUDE REGEX "_hopper\\.cu$")
  list(REMOVE_ITEM for_every_card ${for_hopper})
  add_library(reprise_cuda_kernels STATIC ${for_every_card} ${for_hopper})
  target_link_libraries(reprise_cuda_kernels PUBLIC CUDA::cudart_static)
  # CMake can set architectures only for a whole target, and Debian 12's does not know sm_90a.
  set_target_properties(reprise_cuda_kernels PROPERTIES CUDA_ARCHITECTURES OFF)
  set_source_files_properties(${for_every_card} PROPERTIES COMPILE_OPTIONS "${REPRISE_CUDA_CODE}")
  set_source_files_properties(${for_hopper} PROPERTIES
    COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
  # A multiply and an add are fused only where the source says fmaf, so that two kernels that share
  # a function round alike. A register spill fails the build.
  target_compile_options(reprise_cuda_kernels PRIVATE
    --expt-relaxed-constexpr --fmad=false
    --Werror=all-warnings --ptxas-options=--warn-on-spills
    "--compiler-options=-Wall,-Wextra,-Wno-missing-field-initializers")
  # clang-tidy uses the emulation's compile commands for the kernels, not nvcc's.
  set_target_properties(reprise_cuda_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
