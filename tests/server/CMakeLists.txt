reprise_test(server
  SOURCES commands_test.cc hub_test.cc mock_hub.cc parts_test.cc process.cc rpc_test.cc
          running_server.cc tiny_model.cc
  DEPS reprise_engine_harness reprise_model_folder reprise_server)
target_compile_definitions(server_test PRIVATE REPRISE_BINARY="$<TARGET_FILE:reprise>")
add_dependencies(server_test reprise)
