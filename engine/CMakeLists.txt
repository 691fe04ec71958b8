add_subdirectory(backend)
add_subdirectory(base)
add_subdirectory(checkpoint)
add_subdirectory(graph)
add_subdirectory(models)

reprise_library(model
  SOURCES inspect.cc memory_plan.cc model.cc
  DEPS reprise_backend reprise_models)
