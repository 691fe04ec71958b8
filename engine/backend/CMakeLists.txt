reprise_library(backend SOURCES link.cc DEPS reprise_graph)

