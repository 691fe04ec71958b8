pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

reprise_library(base
  DEPS absl::status absl::statusor absl::strings absl::str_format nlohmann_json::nlohmann_json
       PkgConfig::utf8proc)
