reprise_test(scheduler
  SOURCES draft_test.cc mask_test.cc scheduler_test.cc simulation_test.cc
  DEPS reprise_scheduler)
set_source_files_properties(simulation_test.cc PROPERTIES COMPILE_OPTIONS -O1) # Thousands of seeds.
