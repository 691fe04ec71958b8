# The fuzz target and the benchmark use the samples too.
reprise_test_library(schema_samples SOURCES samples.cc DEPS reprise_constraint reprise_test_support)

reprise_test(constraint DEPS reprise_engine_harness reprise_schema_samples)
