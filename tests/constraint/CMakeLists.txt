# The schema fuzz target and two benchmarks use this library too.
reprise_test_library(schema_samples
  SOURCES jsonschema.cc samples.cc
  DEPS reprise_constraint reprise_test_support)

reprise_test(constraint DEPS reprise_engine_harness reprise_schema_samples)
