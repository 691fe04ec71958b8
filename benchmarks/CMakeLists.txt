# Built with the tests, and run by hand: see docs/performance.md.
foreach(name constrained_batch constrained_stream draft_model long_prompts many_cores next_turn
             scheduling speculation)
  add_executable(${name}_benchmark ${name}.cc)
  target_link_libraries(${name}_benchmark PRIVATE reprise_engine)
endforeach()
target_link_libraries(many_cores_benchmark PRIVATE reprise_verify)

add_executable(adapters_benchmark adapters.cc)
target_link_libraries(adapters_benchmark PRIVATE reprise_bench)

add_executable(server_overhead_benchmark server_overhead.cc)
target_link_libraries(server_overhead_benchmark PRIVATE reprise_cli)
add_dependencies(server_overhead_benchmark reprise)

add_executable(masks_benchmark masks.cc)
target_link_libraries(masks_benchmark PRIVATE reprise_chat reprise_models reprise_example_schemas)

add_executable(schema_answers_benchmark schema_answers.cc)
target_link_libraries(schema_answers_benchmark PRIVATE reprise_engine reprise_example_schemas)
# It times nothing, so optimising it would only slow the build.
target_compile_options(schema_answers_benchmark PRIVATE -O0)

if(TARGET reprise_cpu_avx2)
  add_executable(cpu_limits_benchmark cpu_limits.cc)
  target_link_libraries(cpu_limits_benchmark PRIVATE reprise_cpu_backend)
  add_executable(packed_bf16_benchmark packed_bf16.cc)
  target_link_libraries(packed_bf16_benchmark PRIVATE reprise_engine)
endif()
