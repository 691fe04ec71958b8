// The gRPC server: the inference service, standard health and reflection.
#pragma once

#include <chrono>
#include <memory>

#include "absl/status/statusor.h"
#include "server/access/authenticator.h"
#include "server/base/address.h"
#include "server/core/metrics.h"
#include "server/core/reader_limits.h"
#include "server/core/served_model.h"

namespace reprise {

struct RpcOptions {
  Address listen;
  ReaderLimits readers;
  Clock::duration max_queue_time = EngineOptions().max_queue_time;
  // gRPC closes the connection of a client that keeps pinging more often than this. The default is
  // half of the 10 s that clients are promised, since pings may arrive closer than they were sent.
  std::chrono::milliseconds min_ping_interval = std::chrono::seconds(5);
};

class RpcServer {
 public:
  // `model`, `authenticator` and `metrics` must outlive the result.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const RpcOptions& options,
                                                          const ServedModel& model,
                                                          const Authenticator& authenticator,
                                                          Metrics& metrics);
  // Fails every open call, and gives clients a second to read what has been sent.
  ~RpcServer();

  // Has the actual port, even if the options asked for port 0.
  const Address& address() const;

  // Sends a change of health to watching clients now, without waiting for the watchdog.
  void PublishHealth();

  // Ends every open call with `why`. This works even if the engine hangs.
  void FailCalls(const absl::Status& why);

  // Waits for the open calls to end. Call it after ServedModel::StopAdmitting. Calls that are still
  // open at `deadline` end with DRAIN_TIMEOUT, and the result is their number.
  int Drain(Clock::time_point deadline);

 private:
  struct Impl;
  explicit RpcServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace reprise
