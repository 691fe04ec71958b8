add_library(reprise_server_harness STATIC
  client.cc mock_hub.cc process.cc running_server.cc tiny_model.cc)
target_link_libraries(reprise_server_harness
  PUBLIC reprise_engine_harness reprise_model_folder reprise_cli)
target_compile_options(reprise_server_harness PRIVATE -O0)
target_compile_definitions(reprise_server_harness PUBLIC REPRISE_BINARY="$<TARGET_FILE:reprise>")
add_dependencies(reprise_server_harness reprise)

reprise_test(server
  SOURCES access_test.cc application_test.cc commands_test.cc compression_test.cc
          connections_test.cc daemon_test.cc intake_test.cc load_test.cc parts_test.cc rpc_test.cc
          variables_test.cc
  DEPS reprise_server_harness)

reprise_test(model_source
  SOURCES fingerprint_test.cc hub_access_test.cc hub_refusal_test.cc hub_retry_test.cc hub_test.cc
  DEPS reprise_server_harness
  LABEL server)
target_compile_definitions(model_source_test PRIVATE
  GGUF_SAMPLE="${PROJECT_SOURCE_DIR}/tests/fuzz/data/llama.gguf")

add_executable(faulty_server faulty_server.cc)
target_link_libraries(faulty_server PRIVATE reprise_engine_harness reprise_cli)
target_compile_options(faulty_server PRIVATE -O0)
set_property(SOURCE daemon_test.cc PROPERTY COMPILE_DEFINITIONS
             FAULTY_SERVER="$<TARGET_FILE:faulty_server>")
add_dependencies(server_test faulty_server)

reprise_test(soak SOURCES soak_test.cc DEPS reprise_server_harness)
