add_subdirectory(gguf)
add_subdirectory(packed)

reprise_test(checkpoint DEPS reprise_model_folder)
