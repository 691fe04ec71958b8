# Host code that the GPU back ends share.
reprise_library(gpu
  SOURCES attention_plan.cc buckets.cc cache_file.cc device_choice.cc kernel_choices.cc lanes.cc
          step_packer.cc
  DEPS reprise_graph nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)
