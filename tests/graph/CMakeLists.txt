reprise_test(graph
  SOURCES encoding_test.cc graph_test.cc quantize_test.cc
  DEPS reprise_reference)
