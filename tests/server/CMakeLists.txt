# The tests of HTTP and of the front end have no gRPC, so that ThreadSanitizer can run them.
reprise_test_library(http_harness SOURCES http_client.cc
  DEPS reprise_engine_harness reprise_http reprise_test_support)
file(GLOB front_end_tests CONFIGURE_DEPENDS front_end/*_test.cc http/*_test.cc)
reprise_test(http SOURCES ${front_end_tests} DEPS reprise_http_harness)

reprise_test_library(server_harness
  SOURCES client.cc hub/mock_hub.cc running_server.cc tiny_model.cc
  DEPS reprise_cli reprise_http_harness reprise_model_folder)
add_dependencies(reprise_server_harness reprise)

file(GLOB server_tests CONFIGURE_DEPENDS access/*_test.cc base/*_test.cc cli/*_test.cc core/*_test.cc
     grpc/*_test.cc)
reprise_test(server SOURCES ${server_tests} DEPS reprise_server_harness)

add_executable(faulty_server cli/faulty_server.cc)
target_link_libraries(faulty_server PRIVATE reprise_cli reprise_engine_harness)
target_compile_options(faulty_server PRIVATE -O0)
add_dependencies(server_test faulty_server)

file(GLOB hub_tests CONFIGURE_DEPENDS hub/*_test.cc)
reprise_test(hub SOURCES ${hub_tests} DEPS reprise_server_harness)

reprise_test(soak SOURCES http_soak_test.cc soak_test.cc DEPS reprise_server_harness)
