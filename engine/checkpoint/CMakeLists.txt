reprise_library(checkpoint
  SOURCES checkpoint.cc config.cc family.cc identity.cc json_fields.cc quantized.cc random.cc
          safetensors.cc stored_file.cc stored_tensors.cc
          gguf/gguf.cc gguf/parser.cc gguf/part_name.cc gguf/settings.cc gguf/weights.cc
  DEPS reprise_graph)
