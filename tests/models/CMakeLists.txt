# These files become string literals, so that a test program runs on any machine.
set(files)
set(entries)
foreach(name llama3 llama_linear mistral qwen2 qwen3_yarn)
  list(APPEND files configs/${name}.json expected/${name}.txt)
endforeach()
foreach(file ${files} expected/random_llama.txt expected/random_qwen3.txt expected/smollm2.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(APPEND entries "{\"${file}\", R\"(${text})\"},\n")
endforeach()
file(CONFIGURE OUTPUT parity_files.inc CONTENT "${entries}")

reprise_library(parity_runner
  SOURCES parity_cases.cc parity_runner.cc
  DEPS reprise_loader reprise_model_folder)
target_include_directories(reprise_parity_runner PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

reprise_test_library(expect_parity SOURCES expect_parity.cc DEPS reprise_parity_runner)

# The real model's suite is too large for an emulated device.
foreach(name parity real_model)
  reprise_test_library(${name}_suite OBJECT SOURCES ${name}_suite.cc DEPS reprise_expect_parity)
endforeach()

reprise_test(models DEPS reprise_host_backends reprise_parity_suite reprise_real_model_suite)
