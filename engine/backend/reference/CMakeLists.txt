reprise_library(reference
  SOURCES ops.cc reference_backend.cc sampler.cc
  DEPS reprise_backend)
