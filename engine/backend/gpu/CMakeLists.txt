# Host code that the GPU back ends share.
reprise_library(gpu
  DEPS reprise_graph nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)
