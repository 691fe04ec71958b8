// The gRPC server: the inference service, standard health and reflection.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/address.h"
#include "server/metrics.h"
#include "server/served_model.h"

namespace reprise {

class RpcServer {
 public:
  // `model` and `metrics` must outlive the result.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const Address& address,
                                                          const ServedModel& model,
                                                          Metrics& metrics);
  // Gives clients a moment to read what is left for them, then ends every call.
  ~RpcServer();

  // With the port that was taken.
  const Address& address() const { return address_; }

  // Tells those who watch health of any change in the model's state.
  void PublishHealth();

 private:
  struct Parts;
  RpcServer(Address address, std::unique_ptr<Parts> parts);

  Address address_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace reprise
