reprise_library(scheduler
  SOURCES draft_policy.cc drafter.cc mask_debts.cc page_pool.cc page_table.cc planning.cc
          scheduler.cc sequence.cc step_outputs.cc
  DEPS reprise_constraint reprise_graph absl::flat_hash_map absl::flat_hash_set absl::hash
       absl::node_hash_map)
