# reprise_python_test(NAME LABEL [VARIABLE=VALUE...]): runs NAME_test.py against the real binary.
function(reprise_python_test name label)
  add_test(NAME clients.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${PROJECT_SOURCE_DIR}/scripts/python -m unittest tests.clients.${name}_test)
  set_tests_properties(clients.${name} PROPERTIES
    LABELS ${label} TIMEOUT 600 ENVIRONMENT "REPRISE_BINARY=$<TARGET_FILE:reprise>;${ARGN}")
  reprise_label_needs(${label} reprise)
endfunction()

foreach(name adapters bench examples serve_http)
  reprise_python_test(${name} clients)
endforeach()
foreach(name anthropic embeddings openai page)
  reprise_python_test(${name} sdks PYTHONPATH=${PROJECT_SOURCE_DIR}/.cache/sdks)
endforeach()

reprise_test(tool_call_example LABEL clients DEPS reprise_server_harness reprise_tool_codecs)
