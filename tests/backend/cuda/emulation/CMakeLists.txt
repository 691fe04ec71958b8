# A CUDA device emulated on the CPU, and the CUDA back end compiled for it. device.h is the
# overview.
set(Boost_USE_STATIC_LIBS ON) # Saves an indirect jump in every fiber switch.
find_package(Boost REQUIRED COMPONENTS context)

# Makes `target` use the headers in include/ in place of CUDA's and of the real PTX wrappers.
function(reprise_use_emulation target)
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/include)
  target_compile_options(${target} PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
endfunction()

reprise_library(emulation
  SOURCES block.cc cluster.cc cublas_lt.cc kernel_runner.cc machine.cc memory.cc phase_barriers.cc
          runtime.cc warp.cc warp_instructions.cc
  DEPS reprise_base Boost::context Threads::Threads)
reprise_use_emulation(reprise_emulation)

# The CUDA back end's own sources, compiled for the emulated device. A misaligned access in a kernel
# traps, as it does on a card. The kernels use -O1, which compiles them in less than half of -O2's
# time and slows their tests by about a sixth.
get_target_property(kernels reprise_cuda_kernel_sources INTERFACE_SOURCES)
get_target_property(host reprise_cuda_host_sources INTERFACE_SOURCES)
set_source_files_properties(${kernels} PROPERTIES
  LANGUAGE CXX
  COMPILE_OPTIONS "-O1;-Wno-sign-compare;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")
reprise_library(emulated_kernels SOURCES ${kernels} DEPS reprise_emulation)
reprise_use_emulation(reprise_emulated_kernels)
reprise_library(emulated_backend SOURCES ${host} DEPS reprise_emulated_kernels reprise_gpu)
target_compile_options(reprise_emulated_backend PRIVATE -O0)
target_include_directories(reprise_emulated_backend PRIVATE ${PROJECT_BINARY_DIR})
add_dependencies(reprise_emulated_backend reprise_build_id)
reprise_use_emulation(reprise_emulated_backend)
if(REPRISE_CUDA) # clang-tidy then reads the host code once, with its real flags.
  set_target_properties(reprise_emulated_backend PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

# What gpu-check's test uses in place of the module and of CUPTI. They are kept out of bin/, where
# the real binary would find them.
add_library(emulated_module MODULE module.cc)
target_compile_options(emulated_module PRIVATE -O0)
target_link_libraries(emulated_module PRIVATE reprise_emulated_backend ${CMAKE_DL_LIBS})
target_link_options(emulated_module PRIVATE LINKER:--no-undefined)
reprise_use_emulation(emulated_module)
set_target_properties(emulated_module PROPERTIES
  OUTPUT_NAME reprise_cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated)

if(TARGET CUDA::cupti)
  add_library(emulated_cupti SHARED cupti.cc)
  target_include_directories(emulated_cupti SYSTEM PRIVATE
    $<TARGET_PROPERTY:CUDA::cupti,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_options(emulated_cupti PRIVATE LINKER:--default-symver) # As the real one has.
  set_target_properties(emulated_cupti PROPERTIES
    OUTPUT_NAME cupti SOVERSION ${CUDAToolkit_VERSION_MAJOR} CXX_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated)
endif()
