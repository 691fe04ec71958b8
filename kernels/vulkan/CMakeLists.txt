set(compiler ${CMAKE_CURRENT_SOURCE_DIR}/compile_shader.cmake)
foreach(shader attention combine delta_prepare delta_recur elementwise embed fold gather kv_write
               matmul matvec norm permute rope route sample sort_choices)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${shader}.comp)
  set(words ${CMAKE_CURRENT_BINARY_DIR}/${shader}.inc)
  add_custom_command(OUTPUT ${words} DEPENDS ${source} ${compiler} DEPFILE ${words}.d VERBATIM
    COMMAND ${CMAKE_COMMAND} -DGLSLC=${Vulkan_GLSLC_EXECUTABLE} -DROOT=${PROJECT_SOURCE_DIR}
            -DSOURCE=${source} -DOUTPUT=${words} -P ${compiler})
  list(APPEND compiled ${words})
endforeach()

reprise_library(shaders SOURCES shaders.cc ${compiled})
target_include_directories(reprise_shaders PRIVATE ${PROJECT_BINARY_DIR})
