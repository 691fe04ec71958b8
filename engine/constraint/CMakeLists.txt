reprise_library(constraint
  FOLDERS automata schema
  DEPS reprise_tokenizer absl::inlined_vector absl::node_hash_set)
