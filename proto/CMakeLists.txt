find_package(Protobuf REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)

# Compiles ROOT/STEM.proto, and adds the code of its messages and services to `sources`.
function(reprise_compile_proto root stem)
  set(out ${CMAKE_CURRENT_BINARY_DIR}/${stem})
  add_custom_command(
    OUTPUT ${out}.pb.cc ${out}.pb.h ${out}.grpc.pb.cc ${out}.grpc.pb.h
    COMMAND protobuf::protoc -I ${root} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${stem}.proto
    DEPENDS ${root}/${stem}.proto
    VERBATIM)
  set(sources ${sources} ${out}.pb.cc ${out}.grpc.pb.cc PARENT_SCOPE)
endfunction()

reprise_compile_proto(${CMAKE_CURRENT_SOURCE_DIR} reprise/v1/inference)
reprise_compile_proto(${GRPC_PROTO_DIR} grpc/health/v1/health)
reprise_compile_proto(${GRPC_PROTO_DIR} grpc/reflection/v1alpha/reflection)

reprise_library(proto
  SOURCES ${sources}
  DEPS gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(reprise_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
