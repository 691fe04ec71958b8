// Exponential backoff for requests to the hub.
#pragma once

#include <chrono>

#include "absl/status/status.h"
#include "server/hub/options.h"

namespace reprise {

// The waits between the tries of one request: 1, 2, 4 and then 8 seconds, or longer if the server
// asks for that.
class Backoff {
 public:
  // Long enough to outlast the hub's rate limit, whose window is five minutes.
  static constexpr std::chrono::seconds kLongestTotalWait = std::chrono::minutes(10);

  explicit Backoff(const HubOptions& options) : options_(options) {}

  // Logs `failure`, and waits before the next try. If the retries have run out, or the total wait
  // would exceed kLongestTotalWait, returns `failure` with advice instead.
  absl::Status Wait(const absl::Status& failure, std::chrono::seconds retry_after = {});

  // Starts again from the shortest wait. Call it after a try that made progress.
  void Reset();

 private:
  const HubOptions& options_;
  int retries_ = 0;
  std::chrono::seconds waited_{0};
};

}  // namespace reprise
