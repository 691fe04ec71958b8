reprise_test(text
  SOURCES chat_test.cc decoder_test.cc expected.cc folder.cc gguf_vocabulary_test.cc
          sentencepiece_test.cc tokenizer_test.cc
  DEPS reprise_chat)
target_compile_definitions(text_test PRIVATE TEXT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
