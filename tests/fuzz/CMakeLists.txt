reprise_library(fuzz_targets
  SOURCES checkpoint.cc gguf.cc http.cc mutators.cc properties.cc request.cc schema.cc
          target.cc template.cc tokenizer.cc
  DEPS reprise_engine_harness reprise_example_schemas reprise_cli)
target_compile_options(reprise_fuzz_targets PRIVATE -O1)

reprise_test(property SOURCES property_test.cc DEPS reprise_fuzz_targets reprise_engine_harness)

# Every build compiles the entry points, but only one with the sanitizers can link them.
add_library(reprise_fuzz_entry OBJECT libfuzzer.cc)
if(REPRISE_SANITIZE STREQUAL fuzz)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE reprise_fuzz_entry reprise_fuzz_targets reprise_engine_harness)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  foreach(parsers base chat checkpoint constraint dialects engine grpc http loader models runtime
          server_core tokenizer)
    target_compile_options(reprise_${parsers} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endif()
