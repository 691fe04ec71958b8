reprise_test(scheduler SOURCES scheduler_test.cc simulation_test.cc DEPS reprise_scheduler)
