# The list of sources is a target of its own, because tests/backend/cuda/emulation also compiles it.
add_library(reprise_cuda_kernel_sources INTERFACE)
target_sources(reprise_cuda_kernel_sources INTERFACE
  attention.cu attention_hopper.cu attention_wide.cu decode.cu delta_net.cu epilogue.cu experts.cu
  gather.cu lora.cu matmul.cu matmul_f32.cu matmul_hopper.cu matmul_quantized.cu
  matmul_quantized_hopper.cu norm.cu panels.cu probe.cu rope.cu sample.cu sigmoid_gate.cu)

if(REPRISE_CUDA)
  get_target_property(for_every_card reprise_cuda_kernel_sources INTERFACE_SOURCES)
  set(for_hopper ${for_every_card})
  list(FILTER for_hopper INCLUDE REGEX "_hopper\\.cu$")
  list(REMOVE_ITEM for_every_card ${for_hopper})
  add_library(reprise_cuda_kernels STATIC ${for_every_card})
  target_link_libraries(reprise_cuda_kernels PUBLIC CUDA::cudart_static)
  # CMake can set architectures only for a whole target, and Debian 12's does not know sm_90a.
  set_target_properties(reprise_cuda_kernels PROPERTIES CUDA_ARCHITECTURES OFF)
  set_source_files_properties(${for_every_card} PROPERTIES COMPILE_OPTIONS "${REPRISE_CUDA_CODE}")
  if(REPRISE_CUDA_HAS_HOPPER)
    target_sources(reprise_cuda_kernels PRIVATE ${for_hopper})
    set_source_files_properties(${for_hopper} PROPERTIES
      COMPILE_OPTIONS -gencode=arch=compute_90a,code=sm_90a)
  else()
    target_compile_definitions(reprise_cuda_kernels PRIVATE REPRISE_NO_HOPPER_CODE)
  endif()
  # A multiply and an add are fused only where the source says fmaf, so that two kernels that share
  # a function round alike.
  target_compile_options(reprise_cuda_kernels PRIVATE
    --expt-relaxed-constexpr --fmad=false --Werror=all-warnings
    "--compiler-options=-Wall,-Wextra,-Wno-missing-field-initializers")
  # A register spill fails a build for every card. It only costs speed, so a user's build for one
  # card, perhaps with another nvcc, goes on.
  if(REPRISE_CUDA_ARCHITECTURES STREQUAL all)
    target_compile_options(reprise_cuda_kernels PRIVATE --ptxas-options=--warn-on-spills)
  endif()
  # clang-tidy uses the emulation's compile commands for the kernels, not nvcc's.
  set_target_properties(reprise_cuda_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
