foreach(name bench examples)
  add_test(NAME clients.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${PROJECT_SOURCE_DIR}/scripts/python -m unittest tests.clients.${name}_test)
  set_tests_properties(clients.${name} PROPERTIES
    LABELS clients TIMEOUT 600 ENVIRONMENT REPRISE_BINARY=$<TARGET_FILE:reprise>)
endforeach()
reprise_label_needs(clients reprise)

reprise_test(tool_call_example LABEL clients DEPS reprise_server_harness reprise_tool_codecs)
