reprise_library(scheduler
  SOURCES scheduler.cc sequence.cc
  DEPS reprise_graph absl::flat_hash_map)
