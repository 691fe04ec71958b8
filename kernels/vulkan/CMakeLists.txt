# add_shader(NAME SOURCE [GLSLC OPTION...]): compiles this folder's SOURCE.comp to NAME.inc, and adds
# that file to the list `compiled`.
function(add_shader name source)
  set(compiler ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/compile_shader.cmake)
  set(source ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${source}.comp)
  set(words ${CMAKE_CURRENT_BINARY_DIR}/${name}.inc)
  set(options ${ARGN} -I${PROJECT_SOURCE_DIR})
  add_custom_command(OUTPUT ${words} DEPENDS ${source} ${compiler} DEPFILE ${words}.d VERBATIM
    COMMAND ${CMAKE_COMMAND} -DGLSLC=${Vulkan_GLSLC_EXECUTABLE} "-DOPTIONS=${options}"
            -DSOURCE=${source} -DOUTPUT=${words} -P ${compiler})
  set(compiled ${compiled} ${words} PARENT_SCOPE)
endfunction()

foreach(shader attention combine delta_prepare delta_recur elementwise embed fold gather lora_expand
               lora_shrink matmul matrix_attention matvec permute prepare_input previous_row
               rope_kv_write route sample sort_choices)
  add_shader(${shader} ${shader})
endforeach()
# Code that needs an optional feature of the card must be in a module of its own.
add_shader(f16_matrices matrix_matmul)
add_shader(integer_matrices matrix_matmul -DINTEGERS)
add_shader(packed_matmul matmul -DPACKED_DOT)
add_shader(packed_matvec matvec -DPACKED_DOT)

reprise_library(shaders SOURCES shaders.cc ${compiled})
target_include_directories(reprise_shaders PRIVATE ${PROJECT_BINARY_DIR})
