reprise_test_library(engine_harness SOURCES harness.cc DEPS reprise_engine)

# For every back end: link it beside a definition of BackendsUnderTest().
reprise_test_library(engine_suite OBJECT
  SOURCES adapter_suite.cc backend_suite.cc drafter_suite.cc embedding_suite.cc hybrid_suite.cc
          mask_suite.cc same_bits.cc
  DEPS reprise_engine_harness reprise_saved_files)

reprise_test(engine
  DEPS reprise_bench reprise_engine_suite reprise_host_backends reprise_parity_runner)
