add_subdirectory(encodings)
