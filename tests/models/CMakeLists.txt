# The configurations and expected logits are compiled in as string literals, so that a test program
# also runs on a machine without the checkout.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} configs/*.json expected/*.txt)
set(entries)
foreach(file ${files})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(APPEND entries "{\"${file}\", R\"(${text})\"},\n")
endforeach()
file(CONFIGURE OUTPUT parity_files.inc CONTENT "${entries}")

# The assembler includes the folders that other tools saved, which have binary files.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     adapters/* embedding/* quantized/*)
set(symbols)
set(entries)
foreach(file ${files})
  string(MAKE_C_IDENTIFIER ${file} name)
  string(APPEND symbols "extern \"C\" const char ${name}[], ${name}_end[];
asm(R\"(.pushsection .rodata
.globl ${name}, ${name}_end
${name}: .incbin \"${CMAKE_CURRENT_SOURCE_DIR}/${file}\"
${name}_end: .popsection)\");\n")
  string(APPEND entries "{\"${file}\", {${name}, ${name}_end}},\n")
endforeach()
file(CONFIGURE OUTPUT saved_files.cc CONTENT "#include \"tests/models/saved_files.h\"
${symbols}reprise::FileViews reprise::SavedFiles() { return {${entries}}; }\n")
set(saved_files ${CMAKE_CURRENT_BINARY_DIR}/saved_files.cc)
list(TRANSFORM files PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_source_files_properties(${saved_files} PROPERTIES OBJECT_DEPENDS "${files}")

reprise_library(saved_files SOURCES ${saved_files} DEPS reprise_model_folder)

reprise_library(parity_runner
  SOURCES parity_cases.cc parity_runner.cc
  DEPS reprise_loader reprise_saved_files)
target_include_directories(reprise_parity_runner PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

reprise_test_library(expect_parity SOURCES expect_parity.cc DEPS reprise_parity_runner)

# Every back end links parity_suite. The other two are too slow for some emulated devices.
reprise_test_library(parity_suite OBJECT
  SOURCES adapter_suite.cc hybrid_suite.cc parity_suite.cc
  DEPS reprise_expect_parity)
foreach(name deep_model real_model)
  reprise_test_library(${name}_suite OBJECT SOURCES ${name}_suite.cc DEPS reprise_expect_parity)
endforeach()

reprise_test(models
  DEPS reprise_deep_model_suite reprise_host_backends reprise_parity_suite reprise_real_model_suite)
