add_compile_options(${REPRISE_SANITIZER_FLAGS})

pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)

foreach(folder backend base bench chat checkpoint constraint graph loader models runtime scheduler
               tokenizer verify)
  add_subdirectory(${folder})
endforeach()

# The API has two halves: the types that the folders share with callers, and Engine, above them all.
reprise_library(api_types SOURCES errors.cc DEPS reprise_base absl::cord)
reprise_library(engine
  SOURCES engine.cc
  DEPS reprise_loader reprise_registry reprise_runtime reprise_verify)
