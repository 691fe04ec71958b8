pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash>=0.8)

reprise_library(checkpoint FOLDERS gguf packed DEPS reprise_graph PkgConfig::pcre2 PkgConfig::xxhash)
