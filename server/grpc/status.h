// The one mapping between absl::Status and gRPC's status, whose codes have the same numbers, and
// the headers and trailers that go with a call.
#pragma once

#include <grpcpp/client_context.h>
#include <grpcpp/server_context.h>

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "engine/base/status.h"
#include "engine/errors.h"
#include "server/core/call.h"

namespace reprise {

// The value of the call's first header with this name, or "".
inline std::string_view HeaderOf(const grpc::CallbackServerContext& context, const char* name) {
  const auto [first, end] = context.client_metadata().equal_range(name);
  return first == end ? "" : std::string_view(first->second.data(), first->second.size());
}

// Also sets the call's trailers.
inline grpc::Status ToGrpc(const absl::Status& status, grpc::CallbackServerContext& context) {
  if (const auto reason = ReasonOf(status)) {
    context.AddTrailingMetadata(kReasonHeader, std::string(NameOf(*reason)));
  }
  if (const auto wait = RetryAfter(status)) {
    context.AddTrailingMetadata("grpc-retry-pushback-ms", Cat(wait->count()));
  }
  // Cut a long message, which may quote the request, between characters. Clients accept 8 KiB of
  // trailers, and percent-encoding may turn one byte into three.
  constexpr size_t kMaxBytes = 2000;
  std::string message(status.message());
  if (message.size() > kMaxBytes) {
    size_t size = kMaxBytes;
    while (size > 0 && (message[size] & 0xC0) == 0x80) --size;
    message.replace(size, message.npos, "...");
  }
  return {static_cast<grpc::StatusCode>(status.code()), message};
}

// For clients. BAD_REQUEST is the only reason that is kept, because it decides a command's exit
// status.
inline absl::Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto reason = trailers.find(kReasonHeader);
  if (reason != trailers.end() && reason->second == std::string(NameOf(ErrorReason::kBadRequest))) {
    return Error(ErrorReason::kBadRequest, status.error_message());
  }
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace reprise
