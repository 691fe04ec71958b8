// The Prometheus metrics.
#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "engine/observer.h"
#include "server/access/gatekeeper.h"
#include "server/core/intake.h"
#include "server/core/served_model.h"

namespace reprise {

// As labels and the log have it: "max_tokens", for example.
const char* FinishReasonName(FinishReason reason);

// Any thread may call any method.
class Metrics final : public Observer {
 public:
  // Both must outlive this.
  Metrics(const ServedModel& model, const Gatekeeper& gatekeeper);
  ~Metrics() override;

  // All of them, in Prometheus's text format.
  std::string Page() const;

  // For the intake to keep up to date.
  LaneLoads& lane_loads();

  // Once for each Generate call.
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
