// The gRPC server: the inference service, standard health and reflection.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/access/gatekeeper.h"
#include "server/base/address.h"
#include "server/core/metrics.h"
#include "server/core/served_model.h"
#include "server/grpc/call.h"

namespace reprise {

struct RpcOptions {
  Address listen;
  ReaderLimits readers;
  Clock::duration max_queue_time = EngineOptions().max_queue_time;
};

class RpcServer {
 public:
  // `model`, `gatekeeper` and `metrics` must outlive the result.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const RpcOptions& options,
                                                          const ServedModel& model,
                                                          const Gatekeeper& gatekeeper,
                                                          Metrics& metrics);
  // Gives clients a moment to read what is left for them, then ends every call.
  ~RpcServer();

  // With the port that was taken.
  const Address& address() const;

  // Tells those who watch health of a change in the model's state now, not at the next round.
  void PublishHealth();

  // Ends every open call with `why`, without the engine's help.
  void FailCalls(const absl::Status& why);

  // Waits for the calls that are open, once the model admits no more. Those left at `deadline` end
  // with DRAIN_TIMEOUT, and it gives their number.
  int Drain(Clock::time_point deadline);

 private:
  struct Parts;
  explicit RpcServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace reprise
