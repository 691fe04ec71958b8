reprise_library(cpu_kernels
  SOURCES joined_codes.cc panels.cc sampler.cc strips.cc
  DEPS reprise_encodings absl::function_ref absl::inlined_vector)

# Compiles kernels.cc for one instruction set (a "path"), with the compiler flags that follow the
# path's name. The object is optimised in every build type, so that the small functions of shared
# headers are inlined. An out-of-line copy with wide instructions could be chosen by the linker for
# all callers. The test cpu_paths_share_no_code checks that there is none.
function(reprise_cpu_path path)
  add_library(reprise_cpu_${path} OBJECT kernels.cc)
  target_compile_definitions(reprise_cpu_${path} PRIVATE REPRISE_CPU_PATH=${path} REPRISE_CPU_${path})
  target_compile_options(reprise_cpu_${path} PRIVATE -O2 -fno-math-errno ${ARGN})
  # With all the checks of AddressSanitizer and UBSan, the unrolled loops of each path take five
  # minutes or more to compile. The paths share their source, so one has its buffers checked.
  if(REPRISE_SANITIZE STREQUAL address AND path STREQUAL avx2)
    target_compile_options(reprise_cpu_${path} PRIVATE -fno-sanitize=undefined --param=asan-stack=0
                           -fno-sanitize-address-use-after-scope -U_GLIBCXX_ASSERTIONS -g0)
  elseif(REPRISE_SANITIZE MATCHES "address|fuzz")
    get_target_property(options reprise_cpu_${path} COMPILE_OPTIONS)
    list(REMOVE_ITEM options ${REPRISE_SANITIZER_FLAGS})
    set_target_properties(reprise_cpu_${path} PROPERTIES COMPILE_OPTIONS "${options}")
  endif()
  target_sources(reprise_cpu_kernels PRIVATE $<TARGET_OBJECTS:reprise_cpu_${path}>)
endfunction()

reprise_cpu_path(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  reprise_cpu_path(avx2 -mavx2 -mfma -mf16c)
  reprise_cpu_path(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512bf16 -mavx512vnni
                   -mfma -mf16c -mprfchw)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  reprise_cpu_path(dotprod -march=armv8.2-a+dotprod)
  reprise_cpu_path(i8mm -march=armv8.2-a+dotprod+i8mm)
endif()
