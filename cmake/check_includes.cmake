# cmake -DROOT=... -P check_includes.cmake
# Fails the build if a file includes a header that its layer may not know.

cmake_minimum_required(VERSION 3.25)

# layer(PATH ALLOWED...): the files under PATH may include each other, and the layers in ALLOWED.
# A file belongs to the longest PATH that it begins with. A layer can name only those above it in
# this table, so includes can form no cycle.
function(layer path)
  foreach(allowed IN LISTS ARGN)
    if(NOT allowed IN_LIST layers)
      message(FATAL_ERROR "${path} may include only layers that come before it, found ${allowed}")
    endif()
  endforeach()
  set(layers ${layers} ${path} PARENT_SCOPE)
  set(allowed_for_${path} ${path} ${ARGN} PARENT_SCOPE)
endfunction()

layer(kernels/)
layer(kernels/encodings/ kernels/)
set(formats kernels/ kernels/encodings/)
foreach(device cpu cuda vulkan)
  layer(kernels/${device}/ ${formats})
endforeach()

layer(engine/base/)
layer(engine/build_id.h)
set(base ${formats} engine/base/)
layer(engine/graph/ ${base})

layer(engine/backend/ ${base} engine/graph/)
set(interface ${base} engine/graph/ engine/backend/)
layer(engine/backend/gpu/ ${interface})
layer(engine/backend/reference/ ${interface})
layer(engine/backend/cpu/ ${interface} kernels/cpu/)
layer(engine/backend/cuda/ ${interface} kernels/cuda/ engine/backend/gpu/ engine/build_id.h)
layer(engine/backend/vulkan/ ${interface} kernels/vulkan/ engine/backend/gpu/ engine/build_id.h)
layer(engine/backend/registry. ${interface} engine/backend/cpu/ engine/backend/reference/)

layer(engine/tokenizer/ ${base})
layer(engine/constraint/ ${base} engine/tokenizer/)
layer(engine/chat/ ${base} engine/tokenizer/ engine/constraint/)
layer(engine/scheduler/ ${base} engine/graph/ engine/constraint/)
layer(engine/checkpoint/embedding_config.h)
layer(engine/checkpoint/ ${base} engine/graph/ engine/tokenizer/ engine/checkpoint/embedding_config.h)
layer(engine/models/ ${base} engine/graph/ engine/checkpoint/)
set(model engine/checkpoint/ engine/models/)
layer(engine/verify/ ${interface} ${model} engine/backend/reference/)

# The API's plain types, such as request.h and options.h. Engine itself comes after the runtime.
layer(engine/ ${interface} engine/chat/)
set(text engine/tokenizer/ engine/chat/)
layer(engine/loader/ ${interface} ${model} ${text} engine/ engine/build_id.h)
layer(engine/runtime/ ${interface} ${text} engine/ engine/constraint/ engine/loader/
      engine/scheduler/ engine/checkpoint/embedding_config.h)
layer(engine/engine. ${interface} ${model} ${text} engine/ engine/backend/registry. engine/loader/
      engine/runtime/ engine/verify/)
set(api ${base} engine/ engine/chat/ engine/engine.)
layer(engine/bench/ ${api})

layer(server/base/ ${base})
layer(server/access/ ${base} engine/ server/base/)
layer(server/core/ ${api} server/base/ server/access/)
layer(server/grpc/ ${api} server/base/ server/access/ server/core/)
layer(server/dialects/ ${api} server/core/)
layer(server/http/ ${api} server/base/ server/access/ server/core/ server/dialects/)
layer(server/hub/ ${base} ${model} engine/ engine/loader/ engine/tokenizer/ server/base/)
layer(server/cli/ ${api} ${model} engine/backend/registry. engine/bench/ engine/loader/
      engine/verify/ server/base/ server/access/ server/core/ server/dialects/ server/grpc/
      server/http/ server/hub/)

# In reverse order a path comes before every path that it begins with, so the longest matches first.
list(SORT layers ORDER DESCENDING)
list(JOIN layers "|" any_layer)
string(REPLACE "." "\\." any_layer "${any_layer}")

file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/engine/* ${ROOT}/kernels/* ${ROOT}/server/*)
list(FILTER files INCLUDE REGEX "\\.(h|cc|cuh|cu|comp|glsl)$")
foreach(file IN LISTS files)
  string(REGEX MATCH "^(${any_layer})" own_layer ${file})
  if(NOT own_layer OR (own_layer MATCHES "^(engine|kernels)/$" AND file MATCHES "/.*/"))
    message(SEND_ERROR "${file} is in no layer. Give its folder a line in ${CMAKE_CURRENT_LIST_FILE}")
    continue()
  endif()
  file(STRINGS ${ROOT}/${file} includes REGEX "^#include [\"<](engine|kernels|server|tests|\\.\\.)/")
  list(TRANSFORM includes REPLACE "^#include .([^\">]*).*" "\\1")
  foreach(header IN LISTS includes)
    string(REGEX MATCH "^(${any_layer})" header_layer ${header})
    if(NOT header_layer IN_LIST allowed_for_${own_layer})
      message(SEND_ERROR "${file} includes ${header}, which ${own_layer} may not know. "
                         "${CMAKE_CURRENT_LIST_FILE} has the layers.")
    endif()
  endforeach()
endforeach()
