pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)

reprise_library(tokenizer DEPS reprise_base absl::flat_hash_map absl::flat_hash_set PkgConfig::pcre2)
