reprise_library(server_base DEPS reprise_base absl::time spdlog::spdlog Threads::Threads)
