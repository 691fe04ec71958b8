add_subdirectory(tool_calls)

reprise_test(chat DEPS reprise_tokenizer_folder)
