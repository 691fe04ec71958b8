reprise_test_library(tool_models SOURCES models.cc DEPS reprise_tokenizer_folder)

reprise_test(tool_calls LABEL chat SOURCES answer_test.cc prompt_test.cc DEPS reprise_tool_models)
reprise_test(tool_example LABEL clients
  SOURCES example_test.cc
  DEPS reprise_server_harness reprise_tool_models)
