reprise_test(gguf
  SOURCES files.cc files_test.cc values_test.cc ../server/process.cc
  DEPS reprise_engine reprise_expect_parity reprise_host_backends)
target_compile_definitions(gguf_test PRIVATE
  MAKE_GGUF_FILES="${CMAKE_CURRENT_SOURCE_DIR}/make_files.py"
  REPRISE_BINARY="$<TARGET_FILE:reprise>")
add_dependencies(gguf_test reprise)
