# Host code that the GPU back ends share.
reprise_library(gpu
  SOURCES attention_plan.cc buckets.cc device_choice.cc lanes.cc step_packer.cc
  DEPS reprise_graph Threads::Threads)
