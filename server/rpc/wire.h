// Between gRPC's bytes and the API's messages.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/status.h"

namespace reprise {

inline constexpr int kMaxRequestBytes = 8 << 20;

// These two fail with BAD_REQUEST.

// Quick enough for gRPC's threads.
absl::Status CheckRequestSize(const grpc::ByteBuffer& bytes);
// Empties `bytes`. A field that this server would not act on is an error, at any depth.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

grpc::ByteBuffer Serialize(const google::protobuf::Message& message);

}  // namespace reprise
