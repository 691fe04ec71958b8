reprise_library(tokenizer DEPS reprise_base absl::flat_hash_map absl::flat_hash_set PkgConfig::pcre2)
