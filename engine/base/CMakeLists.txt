reprise_library(base
  SOURCES available_memory.cc cgroups.cc check.cc file.cc
  DEPS absl::status absl::statusor absl::strings absl::str_format nlohmann_json::nlohmann_json)
