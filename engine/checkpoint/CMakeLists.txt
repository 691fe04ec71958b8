find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash>=0.8)

reprise_library(checkpoint
  SOURCES checkpoint.cc config.cc family.cc identity.cc json_fields.cc quantized.cc random.cc
          safetensors.cc stored_file.cc stored_tensors.cc weight_hasher.cc
          gguf/gguf.cc gguf/parser.cc gguf/part_name.cc gguf/settings.cc gguf/weights.cc
  DEPS reprise_graph PkgConfig::xxhash)
