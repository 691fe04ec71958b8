reprise_library(checkpoint
  SOURCES checkpoint.cc config.cc identity.cc json_fields.cc quantized.cc random.cc
          safetensors.cc
  DEPS reprise_graph)
