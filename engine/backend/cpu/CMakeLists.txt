reprise_library(cpu_backend
  DEPS reprise_backend reprise_cpu_kernels absl::function_ref Threads::Threads)
