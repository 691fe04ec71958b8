reprise_library(base
  SOURCES check.cc file.cc
  DEPS absl::status absl::statusor absl::strings absl::str_format nlohmann_json::nlohmann_json)
