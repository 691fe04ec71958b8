reprise_test(scheduler DEPS reprise_scheduler)
set_source_files_properties(simulation_test.cc PROPERTIES COMPILE_OPTIONS -O1) # Thousands of seeds.
