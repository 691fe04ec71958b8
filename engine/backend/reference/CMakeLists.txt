reprise_library(reference
  SOURCES ops.cc reference_backend.cc sampler.cc
  DEPS reprise_backend reprise_cpu_backend) # The latter only to measure free memory.
