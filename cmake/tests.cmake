# The functions that tests/ is built with. Test code is not optimised, because compiling it takes
# longer than running it.

# reprise_label_needs(LABEL TARGET...): `scripts/test -L LABEL` builds these targets, and no others.
function(reprise_label_needs label)
  if(NOT TARGET label_${label})
    add_custom_target(label_${label})
  endif()
  add_dependencies(label_${label} ${ARGN})
endfunction()

# reprise_test_library(NAME [OBJECT] SOURCES ... DEPS ...): reprise_NAME, for several test programs.
# A suite of tests has to be an OBJECT library, or the linker would drop it as unused.
function(reprise_test_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG OBJECT "" "SOURCES;DEPS")
  set(kind STATIC)
  if(ARG_OBJECT)
    set(kind OBJECT)
  endif()
  add_library(reprise_${name} ${kind} ${ARG_SOURCES})
  target_compile_options(reprise_${name} PRIVATE -O0)
  target_link_libraries(reprise_${name} PUBLIC ${ARG_DEPS} GTest::gtest)
endfunction()

# reprise_test(NAME [SOURCES ...] DEPS ... [LABEL label] [FILTER gtest-filter]): the GoogleTest
# program NAME_test. Without SOURCES it has the folder's *_test.cc files. NAME is the default label.
function(reprise_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "LABEL;FILTER" "SOURCES;DEPS")
  if(NOT ARG_SOURCES)
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS *_test.cc)
  endif()
  if(NOT ARG_LABEL)
    set(ARG_LABEL ${name})
  endif()
  if(NOT ARG_FILTER)
    set(ARG_FILTER *)
  endif()
  add_executable(${name}_test ${ARG_SOURCES})
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE
    ${ARG_DEPS} reprise_test_support GTest::gmock GTest::gtest_main)
  reprise_label_needs(${ARG_LABEL} ${name}_test)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       TEST_FILTER ${ARG_FILTER} PROPERTIES LABELS ${ARG_LABEL} TIMEOUT 600)
endfunction()
