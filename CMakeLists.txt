cmake_minimum_required(VERSION 3.25)
project(reprise VERSION 0.1.0 LANGUAGES C CXX)

option(REPRISE_TESTS "Build the tests" ON)
option(REPRISE_CPU_TESTS_ONLY "Build only the tests of the CPU back end, for scripts/test-arm" OFF)

include(cmake/settings.cmake)
include(cmake/targets.cmake)
include(cmake/cuda.cmake)
# From here on, PATH has no say. CMake would take libraries from beside any program on it, and a
# conda environment's would then replace the system's libcurl and OpenSSL at run time.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
include(cmake/vulkan.cmake)

find_package(Threads REQUIRED)
find_package(absl REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(spdlog REQUIRED)

add_subdirectory(kernels)
add_subdirectory(engine)
if(REPRISE_CPU_TESTS_ONLY)
  enable_testing()
  add_subdirectory(tests)
  return()
endif()
add_subdirectory(proto)
add_subdirectory(server)

include(cmake/install.cmake)
include(cmake/debian.cmake)

if(REPRISE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
