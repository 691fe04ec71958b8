find_package(GTest REQUIRED)
include(GoogleTest)
include(${PROJECT_SOURCE_DIR}/cmake/tests.cmake)

if(REPRISE_CPU_TESTS_ONLY)
  foreach(folder backend/conformance backend/cpu support)
    add_subdirectory(${folder})
  endforeach()
  return()
endif()

foreach(folder backend chat checkpoint clients constraint engine fuzz graph models packaging
               scheduler server support tokenizer verify)
  add_subdirectory(${folder})
endforeach()
