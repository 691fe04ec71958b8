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
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

# Designated initializers leave fields at their defaults on purpose. Contraction is off because a
# compiler that fuses a multiply and an add in one copy of a loop and not in another makes a
# result depend on the batch.
set(REPRISE_CXX_FLAGS -Wall -Wextra -Werror -Wno-missing-field-initializers -ffp-contract=off)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${REPRISE_CXX_FLAGS}>")
include_directories(${PROJECT_SOURCE_DIR})

set(REPRISE_SANITIZE "" CACHE STRING "address (with UBSan) or thread; scripts/sanitize sets it")
if(REPRISE_SANITIZE)
  string(REPLACE address address,undefined sanitizers ${REPRISE_SANITIZE})
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG") # Debian's libraries have NDEBUG's layouts.
  # They also have GCC's names for some templates, which Clang 18 gave up.
  add_compile_options(-fsanitize=${sanitizers} -fno-sanitize-recover=all -fclang-abi-compat=17
                      -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${sanitizers})
endif()
