add_subdirectory(backend)
add_subdirectory(base)
add_subdirectory(graph)
