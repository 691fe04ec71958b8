add_subdirectory(backend)
add_subdirectory(base)
add_subdirectory(checkpoint)
add_subdirectory(constraint)
add_subdirectory(graph)
add_subdirectory(models)
add_subdirectory(scheduler)
add_subdirectory(text)
add_subdirectory(tools)
add_subdirectory(verify)

reprise_library(model
  SOURCES inspect.cc memory_plan.cc model.cc
  DEPS reprise_backend reprise_models)

set(build_id ${CMAKE_CURRENT_BINARY_DIR}/build_id.h)
set(tools ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}
          ${CMAKE_CUDA_COMPILER_VERSION} ${REPRISE_GLSLC_ID} ${CMAKE_BUILD_TYPE} ${CMAKE_CXX_FLAGS})
add_custom_target(reprise_build_id BYPRODUCTS ${build_id} COMMENT "Hashing the sources" VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DTOOLS=${tools}" -DOUTPUT=${build_id}
          -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake)

reprise_library(engine
  SOURCES answer.cc bench.cc engine.cc errors.cc fingerprint.cc loading.cc loop.cc pace.cc
          preparer.cc request_memory.cc validation.cc ${build_id}
  DEPS reprise_model reprise_registry reprise_scheduler reprise_text reprise_tools reprise_verify
       absl::cord spdlog::spdlog Threads::Threads)
target_include_directories(reprise_engine PRIVATE ${PROJECT_BINARY_DIR})
