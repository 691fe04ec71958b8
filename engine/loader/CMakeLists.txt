set(build_id ${PROJECT_BINARY_DIR}/engine/build_id.h)
set(tools ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}
          ${CMAKE_CUDA_COMPILER_VERSION} ${REPRISE_GLSLC_ID} ${CMAKE_BUILD_TYPE} ${CMAKE_CXX_FLAGS})
add_custom_target(reprise_build_id BYPRODUCTS ${build_id} COMMENT "Hashing the sources" VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DTOOLS=${tools}" -DOUTPUT=${build_id}
          -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake)

reprise_library(loader DEPS reprise_backend reprise_chat reprise_models spdlog::spdlog)
add_dependencies(reprise_loader reprise_build_id)
target_include_directories(reprise_loader PRIVATE ${PROJECT_BINARY_DIR})
