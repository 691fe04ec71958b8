find_package(GTest REQUIRED)
include(GoogleTest)
include(${PROJECT_SOURCE_DIR}/cmake/tests.cmake)

foreach(folder backend chat checkpoint clients constraint engine fuzz graph models packaging
               scheduler server support tokenizer verify)
  add_subdirectory(${folder})
endforeach()
