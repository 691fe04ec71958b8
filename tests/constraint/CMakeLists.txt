# The fuzz target and the benchmark use the samples too.
reprise_library(schema_samples SOURCES samples.cc DEPS reprise_constraint)
target_compile_options(reprise_schema_samples PRIVATE -O0)
target_compile_definitions(reprise_schema_samples PRIVATE
  SCHEMAS_JSON="${CMAKE_CURRENT_SOURCE_DIR}/schemas.json")

reprise_test(constraint
  SOURCES engine_test.cc keywords_test.cc lenient_test.cc limits_test.cc logic_test.cc
          matcher_test.cc schema_test.cc uniqueness_test.cc ../server/process.cc
  DEPS reprise_engine_harness reprise_schema_samples)
target_compile_definitions(constraint_test PRIVATE
  VALIDATE_PY="${CMAKE_CURRENT_SOURCE_DIR}/validate.py" REPRISE_BINARY="")
