reprise_test_library(tool_codecs SOURCES tool_codecs.cc DEPS reprise_tokenizer_folder)
reprise_test(tool_calls LABEL chat DEPS reprise_tool_codecs)
