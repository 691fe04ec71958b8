# reprise_library(NAME [SOURCES ...] [FOLDERS ...] DEPS ...): the static library reprise_NAME.
# Without SOURCES, it has every .cc file of the current folder and of its subfolders in FOLDERS.
function(reprise_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;FOLDERS;DEPS")
  if(NOT ARG_SOURCES)
    list(TRANSFORM ARG_FOLDERS APPEND /*.cc)
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS *.cc ${ARG_FOLDERS})
    list(FILTER ARG_SOURCES EXCLUDE REGEX "/(main|module)\\.cc$") # Entry points of other targets.
  endif()
  add_library(reprise_${name} STATIC ${ARG_SOURCES})
  target_link_libraries(reprise_${name} PUBLIC ${ARG_DEPS})
endfunction()

# reprise_test(NAME SOURCES ... DEPS ... [LABEL label]): the GoogleTest program NAME_test.
# Tests are not optimised, because compiling them takes longer than running them.
function(reprise_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "LABEL" "SOURCES;DEPS")
  add_executable(${name}_test ${ARG_SOURCES})
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARG_DEPS} GTest::gmock GTest::gtest_main)
  if(NOT ARG_LABEL)
    set(ARG_LABEL ${name})
  endif()
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${ARG_LABEL} TIMEOUT 600)
endfunction()
