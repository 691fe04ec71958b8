# Sets REPRISE_CUDA if there is a compiler for the CUDA back end, REPRISE_CUDA_CODE to the flags that
# name the cards to compile for, and REPRISE_CUDA_HAS_HOPPER if Hopper is among them.

set(REPRISE_LEAST_CUDA 12.3)

set(REPRISE_CUDA_ARCHITECTURES all CACHE STRING
    "The cards to compile for: all, native (those in this machine), or a list such as 86;90")

# Sets `cards` to the architectures, such as 86, that nvidia-smi lists and nvcc knows.
function(reprise_find_native_cards)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE listed ERROR_QUIET)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" listed "${listed}")
  string(REPLACE "." "" listed "${listed}")
  set(cards "")
  foreach(card IN LISTS listed)
    if(card GREATER_EQUAL 80 AND known MATCHES "sm_${card}\n")
      list(APPEND cards ${card})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES cards)
  set(cards "${cards}" PARENT_SCOPE)
endfunction()

function(reprise_choose_cuda_code)
  # PTX serves cards that are newer than any below, if the driver is as new as the toolkit. It is
  # never Ampere's, which lacks the wait that overlapping kernels need from Hopper on.
  set(code -gencode=arch=compute_90,code=compute_90)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    set(jetson 87) # Orin, which cannot run sm_80's code.
  endif()
  if(REPRISE_CUDA_ARCHITECTURES STREQUAL all)
    set(cards 80 89 90)
    if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
      list(APPEND cards 100 120)
    endif()
    list(APPEND cards ${jetson})
  elseif(REPRISE_CUDA_ARCHITECTURES STREQUAL native)
    reprise_find_native_cards()
    if(cards)
      set(code "")
    else()
      set(cards 80 ${jetson}) # With the PTX, the least that any card can run.
    endif()
  else()
    set(cards ${REPRISE_CUDA_ARCHITECTURES})
  endif()
  foreach(card IN LISTS cards)
    # The kernels use nothing newer than Hopper's instructions, so one pass serves all from there on.
    set(virtual 90)
    if(card LESS 90)
      set(virtual 80)
    endif()
    list(APPEND code -gencode=arch=compute_${virtual},code=sm_${card})
  endforeach()
  set(REPRISE_CUDA_CODE ${code} PARENT_SCOPE)
  if(90 IN_LIST cards)
    set(REPRISE_CUDA_HAS_HOPPER ON PARENT_SCOPE)
  endif()
endfunction()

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

  reprise_choose_cuda_code()
endif()
