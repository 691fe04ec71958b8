# The expected logits become string literals, so that a test program runs on any machine.
foreach(name random_llama random_qwen3 smollm2)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS expected/${name}.txt)
  file(READ expected/${name}.txt text)
  file(CONFIGURE OUTPUT expected/${name}.inc CONTENT "R\"(${text})\"\n")
endforeach()

reprise_library(parity_runner SOURCES parity_cases.cc parity_runner.cc DEPS reprise_model)
target_include_directories(reprise_parity_runner PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# The real model's suite needs the other beside it, and is too large for an emulated device.
foreach(name parity real_model)
  add_library(reprise_${name}_suite OBJECT ${name}_suite.cc)
  target_compile_options(reprise_${name}_suite PRIVATE -O0)
  target_link_libraries(reprise_${name}_suite PUBLIC reprise_parity_runner GTest::gtest)
endforeach()

reprise_test(models
  SOURCES model_test.cc
  DEPS reprise_host_backends reprise_parity_suite reprise_real_model_suite)
