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
  // Reads the target's credential files. The connection is made at the first call, on a socket that
  // no other Connection shares.
  static absl::StatusOr<Connection> Open(const Target& target);

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // Adds the key file's first key to a call's headers, if there is a key file.
  void Authorize(grpc::ClientContext& context) const;

  // Converts a call's status. An error's message names the server, and the flags that may be
  // missing.
  absl::Status Explain(const grpc::Status& result, const grpc::ClientContext& context) const;

 private:
  Connection() = default;

  std::string address_;
  bool tls_ = false;
  std::string authorization_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace reprise
