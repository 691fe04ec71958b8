reprise_library(models
  SOURCES blocks.cc llama.cc qwen3.cc recorded_model.cc rope.cc
  DEPS reprise_checkpoint)
