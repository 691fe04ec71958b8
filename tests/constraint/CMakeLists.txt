# The schema fuzz target and two benchmarks use this library too.
reprise_test_library(example_schemas
  SOURCES example_schemas.cc jsonschema.cc
  DEPS reprise_constraint reprise_test_support)

reprise_test(constraint DEPS reprise_engine_harness reprise_example_schemas)
