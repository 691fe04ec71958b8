reprise_library(tool_models SOURCES models.cc ../text/folder.cc DEPS reprise_chat GTest::gtest)
target_compile_options(reprise_tool_models PRIVATE -O0)
target_compile_definitions(reprise_tool_models PUBLIC
  TEXT_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/text/data"
  TOOLS_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

reprise_test(tools SOURCES answer_test.cc prompt_test.cc DEPS reprise_tool_models reprise_chat)

reprise_test(tool_example SOURCES example_test.cc DEPS reprise_server_harness reprise_tool_models
             LABEL tools)
target_compile_definitions(tool_example_test PRIVATE PROJECT_ROOT="${PROJECT_SOURCE_DIR}")
