add_subdirectory(reference)

reprise_library(backend SOURCES link.cc DEPS reprise_graph)
reprise_library(registry SOURCES registry.cc DEPS reprise_reference spdlog::spdlog ${CMAKE_DL_LIBS})
