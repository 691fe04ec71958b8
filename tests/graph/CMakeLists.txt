reprise_test(graph
  SOURCES encoding_test.cc graph_test.cc
  DEPS reprise_reference)
