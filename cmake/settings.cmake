# Compiler settings that every target shares.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # GPU modules link the engine's libraries.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(CCACHE ccache)
if(CCACHE)
  # With paths relative to the checkout, one cache serves every checkout and build folder.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Designated initializers leave fields at their defaults on purpose. Contraction is off because a
# compiler that fuses a multiply and an add in one copy of a loop and not in another makes a
# result depend on the batch.
set(REPRISE_CXX_FLAGS -Wall -Wextra -Werror -Wno-missing-field-initializers -ffp-contract=off)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${REPRISE_CXX_FLAGS}>")
include_directories(${PROJECT_SOURCE_DIR})

set(REPRISE_SANITIZE "" CACHE STRING "address, thread or fuzz; scripts/sanitize and scripts/fuzz set it")
if(REPRISE_SANITIZE)
  string(REGEX REPLACE "address|fuzz" address,undefined sanitizers ${REPRISE_SANITIZE})
  add_link_options(-fsanitize=${sanitizers})
  # NDEBUG stays, because Debian's libraries have its layouts. Instrumented code draws false warnings.
  set(REPRISE_SANITIZER_FLAGS -fsanitize=${sanitizers} -fno-sanitize-recover=all -O1 -g1 -w
                              -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # Debian's libraries have GCC's names for some templates, which Clang 18 gave up.
    add_compile_options(-fclang-abi-compat=17)
  endif()
  if(REPRISE_SANITIZE STREQUAL address)
    # CI builds this one. These flags halve its compile time, and the fuzzers keep every check.
    list(APPEND REPRISE_SANITIZER_FLAGS -Og
         -fno-sanitize=alignment,nonnull-attribute,null,object-size,pointer-overflow,vptr)
  endif()
  # The product's folders add the flags themselves. `address` leaves the tests as they are, so that
  # CI finds them in the compiler's cache.
  if(NOT REPRISE_SANITIZE STREQUAL address)
    add_compile_options(${REPRISE_SANITIZER_FLAGS})
  endif()
endif()
