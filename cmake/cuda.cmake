# Sets REPRISE_CUDA if there is a compiler for the CUDA back end, and REPRISE_CUDA_CODE to the flags
# that name the cards to compile for.

set(REPRISE_LEAST_CUDA 12.3)

# nvcc is asked for its version first, because an old one may fail CMake's own test of a compiler.
find_program(REPRISE_NVCC NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc PATHS ENV CUDA_PATH
             PATH_SUFFIXES bin)
set(can_build_cuda OFF)
if(REPRISE_NVCC)
  execute_process(COMMAND ${REPRISE_NVCC} --version OUTPUT_VARIABLE nvcc_version)
  string(REGEX MATCH "release ([0-9.]+)" nvcc_version "${nvcc_version}")
  set(nvcc_version ${CMAKE_MATCH_1})
  if(nvcc_version VERSION_LESS REPRISE_LEAST_CUDA)
    set(REPRISE_NO_CUDA_BECAUSE
        "${REPRISE_NVCC} is CUDA ${nvcc_version}, and ${REPRISE_LEAST_CUDA} or newer is needed")
  else()
    include(CheckLanguage)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
      set(can_build_cuda ON)
    else()
      set(REPRISE_NO_CUDA_BECAUSE "${REPRISE_NVCC} does not work with this C++ compiler")
    endif()
  endif()
else()
  set(REPRISE_NO_CUDA_BECAUSE "there is no nvcc on PATH")
endif()
option(REPRISE_CUDA "Build the CUDA back end" ${can_build_cuda})
if(can_build_cuda)
  set(REPRISE_NO_CUDA_BECAUSE "REPRISE_CUDA is off")
endif()
file(WRITE ${PROJECT_BINARY_DIR}/why-no-cuda.txt "${REPRISE_NO_CUDA_BECAUSE}") # For scripts/build.

if(REPRISE_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES 80) # Only for CMake's test of the compiler.
  enable_language(CUDA)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # Debian 12's CMake does not know it.
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  # Debian 12's CMake also fails without this library, which CUDA 13 no longer has.
  add_library(CUDA::nvToolsExt INTERFACE IMPORTED)
  find_package(CUDAToolkit ${REPRISE_LEAST_CUDA} REQUIRED)

  # Machine code for Ampere and Ada, Hopper, and both kinds of Blackwell: a driver that is older
  # than the toolkit cannot compile its PTX. That PTX is for whatever is newer still.
  set(architectures 80 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100 120)
  endif()
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    list(APPEND architectures 87) # Jetson Orin, which cannot run sm_80's code.
  endif()
  set(REPRISE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "The cards to make machine code for")
  set(REPRISE_CUDA_CODE -gencode=arch=compute_90,code=compute_90)
  foreach(real IN LISTS REPRISE_CUDA_ARCHITECTURES)
    # The kernels use nothing newer than Hopper's instructions, so one pass serves all from there on.
    set(virtual 90)
    if(real LESS 90)
      set(virtual 80)
    endif()
    list(APPEND REPRISE_CUDA_CODE -gencode=arch=compute_${virtual},code=sm_${real})
  endforeach()
endif()
