reprise_library(graph
  SOURCES fusion.cc graph.cc ops.cc program.cc recorder.cc scratch_plan.cc slot.cc
  DEPS reprise_base reprise_encodings)
