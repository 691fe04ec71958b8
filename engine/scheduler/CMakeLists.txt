reprise_library(scheduler
  DEPS reprise_constraint reprise_graph absl::flat_hash_map absl::flat_hash_set absl::hash
       absl::node_hash_map)
