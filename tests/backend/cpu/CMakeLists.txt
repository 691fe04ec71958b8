add_subdirectory(emulation)

reprise_test(cpu
  SOURCES backend_test.cc memory_packing_test.cc strips_test.cc token_sets_test.cc
  DEPS reprise_cpu_backend reprise_cpu_emulated_avx512 reprise_loader
       reprise_random_blocks reprise_reference)

reprise_test(thread_pool LABEL cpu-threads SOURCES thread_pool_test.cc DEPS reprise_cpu_backend)

reprise_test(shared_sampler LABEL cpu-threads
  SOURCES shared_sampler_test.cc
  DEPS reprise_cpu_backend reprise_reference)

reprise_test(many_cores LABEL cpu FILTER "*_fused:MatmulTasks*-*Largest*"
  SOURCES many_cores_test.cc
  DEPS reprise_conformance reprise_cpu_backend)

foreach(path avx2 avx512 dotprod i8mm)
  if(TARGET reprise_cpu_${path})
    add_test(NAME cpu_paths_share_no_code/${path}
      COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJECT=$<TARGET_OBJECTS:reprise_cpu_${path}>
              -DPATH_NAME=${path} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
    set_tests_properties(cpu_paths_share_no_code/${path} PROPERTIES LABELS cpu)
  endif()
endforeach()
