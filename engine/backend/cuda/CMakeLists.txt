# The list of sources is a target of its own, because tests/backend/cuda/emulation also compiles it.
add_library(reprise_cuda_host_sources INTERFACE)
target_sources(reprise_cuda_host_sources INTERFACE
  attention_trial.cc card_limits.cc cuda_backend.cc executable.cc expert_trial.cc launch.cc
  launch_experts.cc launch_linear.cc library_matmul.cc linear_route.cc linear_trial.cc operands.cc
  program_launcher.cc runtime.cc trial.cc tuning.cc uploader.cc workspace.cc)

if(REPRISE_CUDA)
  # A module, so that one binary runs with or without CUDA. Linking cuBLASLt into the binary would
  # also break the metrics server, whose threads have no room for its thread-local storage.
  add_library(reprise_cuda MODULE module.cc)
  target_link_libraries(reprise_cuda PRIVATE
    reprise_cuda_host_sources reprise_cuda_kernels reprise_gpu CUDA::cublasLt Threads::Threads)
  target_include_directories(reprise_cuda PRIVATE ${PROJECT_BINARY_DIR})
  add_dependencies(reprise_cuda reprise_build_id)
  target_link_options(reprise_cuda PRIVATE LINKER:--no-undefined)
endif()
