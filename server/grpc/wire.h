// Between gRPC's bytes and the API's messages.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/status.h"

namespace reprise {

inline constexpr int kMaxRequestBytes = 8 << 20;

// gRPC would inflate a request without bound, and before its key is checked. So the server has it
// hand over requests as they were sent.
bool IsCompressed(const grpc::ByteBuffer& bytes);

// These four fail with BAD_REQUEST.

// Quick enough for gRPC's threads.
absl::Status CheckRequestSize(const grpc::ByteBuffer& bytes);
// Replaces gzip or deflate data by what it holds, and stops as soon as that passes `max_bytes`.
absl::Status Inflate(grpc::ByteBuffer& bytes, size_t max_bytes);
// Empties `bytes`. A field that this server would not act on is an error, at any depth.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, google::protobuf::Message& message);
// For a request that holds no more than a name, compressed or not. Quick enough for gRPC's threads.
absl::Status ParseBriefRequest(const grpc::ByteBuffer& bytes, google::protobuf::Message& message);

grpc::ByteBuffer Serialize(const google::protobuf::Message& message);

}  // namespace reprise
