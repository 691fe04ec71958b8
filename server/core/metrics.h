// The server's Prometheus metrics. Some count events that the engine and the transports report, and
// the rest are read from the engine at each scrape.
#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "engine/observer.h"
#include "server/access/authenticator.h"
#include "server/core/intake.h"
#include "server/core/served_model.h"

namespace reprise {

// The reason's name in metric labels and in the log, such as "max_tokens".
const char* FinishReasonName(FinishReason reason);

// Any thread may call any method.
class Metrics final : public Observer {
 public:
  // Both arguments must outlive this object.
  Metrics(const ServedModel& model, const Authenticator& authenticator);
  ~Metrics() override;

  // All the metrics, in Prometheus's text format.
  std::string Page() const;

  // The lanes' gauges, which the Intake keeps up to date.
  LaneLoads& lane_loads();

  // Call once for each Generate call, with its final status.
  void CountRequest(absl::StatusCode code);

  void OnStep(const StepReport& step) override;
  void OnFirstToken(Clock::duration queue_time, Clock::duration since_arrival) override;
  void OnLaterToken(Clock::duration since_previous) override;
  void OnFinish(const Finish& finish) override;

 private:
  struct Collector;

  std::unique_ptr<Collector> collector_;
};

}  // namespace reprise
