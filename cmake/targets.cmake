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
  add_dependencies(reprise_${name} reprise_check_includes)
endfunction()

add_custom_target(reprise_check_includes COMMENT "Checking the direction of includes" VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_LIST_DIR}/check_includes.cmake)
