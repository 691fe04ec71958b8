// The gRPC server: the inference service, standard health and reflection.
#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "server/base/address.h"
#include "server/core/front_end.h"

namespace reprise {

struct RpcOptions {
  Address listen;
  // gRPC closes the connection of a client that keeps pinging more often than this. The default is
  // half of the 10 s that clients are promised, since pings may arrive closer than they were sent.
  std::chrono::milliseconds min_ping_interval = std::chrono::seconds(5);
};

class RpcServer {
 public:
  // `front_end` must outlive the result.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const RpcOptions& options,
                                                          FrontEnd& front_end);
  // Closes the front end, and gives clients a second to read what has been sent.
  ~RpcServer();

  // Has the actual port, even if the options asked for port 0.
  const Address& address() const;

  // Sends a change of health to watching clients now, without waiting for the watchdog.
  void PublishHealth();

 private:
  struct Impl;
  explicit RpcServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace reprise
