reprise_library(scheduler
  SOURCES page_pool.cc page_table.cc scheduler.cc sequence.cc
  DEPS reprise_graph absl::flat_hash_map absl::flat_hash_set absl::hash absl::node_hash_map)
