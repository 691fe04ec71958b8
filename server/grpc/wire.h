// Converts between gRPC's raw bytes and protobuf messages, with limits on a request's size.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/status.h"
#include "server/core/call.h"

namespace reprise {

// Whether the request is still compressed. The server turns off gRPC's own decompression, which has
// no size limit and would run before the call's key is checked.
bool IsCompressed(const grpc::ByteBuffer& bytes);

// The errors of the functions below are BAD_REQUEST.

// Checks against kMaxRequestBytes. Quick enough for gRPC's threads.
absl::Status CheckRequestSize(const grpc::ByteBuffer& bytes);
// Decompresses gzip or deflate data in place. Fails as soon as the output exceeds `max_bytes`.
absl::Status Inflate(grpc::ByteBuffer& bytes, size_t max_bytes);
// Parses an uncompressed request, and empties `bytes`. An unknown field at any depth is an error.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, google::protobuf::Message& message);
// Parses a request of at most 4 KiB, compressed or not, such as a health check. Quick enough for
// gRPC's threads.
absl::Status ParseSmallRequest(const grpc::ByteBuffer& bytes, google::protobuf::Message& message);

grpc::ByteBuffer Serialize(const google::protobuf::Message& message);

}  // namespace reprise
