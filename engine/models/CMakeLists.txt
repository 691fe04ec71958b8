reprise_library(models
  SOURCES blocks.cc llama.cc mistral.cc qwen2.cc qwen3.cc recorded_model.cc rope.cc
  DEPS reprise_checkpoint)
