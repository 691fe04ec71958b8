// The Prometheus metrics, and the HTTP server that gives them out.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/observer.h"
#include "server/address.h"
#include "server/served_model.h"

namespace prometheus {
class Exposer;
}  // namespace prometheus

namespace reprise {

// As labels and the log have it: "max_tokens", for example.
const char* FinishReasonName(FinishReason reason);

// Any thread may call any method.
class Metrics final : public Observer {
 public:
  // `model` must outlive this.
  explicit Metrics(const ServedModel& model);

  // Once for each Generate call.
  void CountRequest(absl::StatusCode code);

  void OnStep(const StepReport& step) override;
  void OnFirstToken(Clock::duration queue_time, Clock::duration since_arrival) override;
  void OnLaterToken(Clock::duration since_previous) override;
  void OnFinish(const Finish& finish) override;

 private:
  friend class MetricsServer;
  struct Collector;

  std::shared_ptr<Collector> collector_;
};

class MetricsServer {
 public:
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const Address& address,
                                                              const Metrics& metrics);
  ~MetricsServer();

  // With the port that was taken.
  const Address& address() const { return address_; }

 private:
  MetricsServer(const Address& address, const Metrics& metrics);

  std::unique_ptr<prometheus::Exposer> exposer_;
  Address address_;
};

}  // namespace reprise
