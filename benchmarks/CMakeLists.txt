# Built with the tests, and run by hand: see docs/performance.md.
foreach(name long_prompts scheduling)
  add_executable(${name}_benchmark ${name}.cc)
  target_link_libraries(${name}_benchmark PRIVATE reprise_engine)
endforeach()
