// A command's connection to a running server.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/cli/client/client.h"

namespace reprise {

class Connection {
 public:
  // Reads the target's files. It connects at its first call, and shares its socket with no other.
  static absl::StatusOr<Connection> Open(const Target& target);

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // Gives a call the first key, if there is one.
  void Authorize(grpc::ClientContext& context) const;

  // A call's end, in words that name the server and the flags that may be missing.
  absl::Status Explain(const grpc::Status& result, const grpc::ClientContext& context) const;

 private:
  Connection() = default;

  std::string address_;
  bool tls_ = false;
  std::string authorization_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace reprise
