add_subdirectory(gguf)

reprise_test(checkpoint DEPS reprise_model_folder)
