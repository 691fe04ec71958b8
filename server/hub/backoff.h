#pragma once

#include <chrono>

#include "absl/status/status.h"
#include "server/hub/options.h"

namespace reprise {

// The waits between the tries of one request: 1, 2, 4 and then 8 seconds, or longer if the server
// asks for that.
class Backoff {
 public:
  // The hub counts requests in windows of five minutes.
  static constexpr std::chrono::seconds kLongestTotalWait = std::chrono::minutes(10);

  explicit Backoff(const HubOptions& options) : options_(options) {}

  // Logs `failure` and waits for the next try. Gives `failure` with advice instead if the tries
  // have run out, or if the waits together would pass their limit.
  absl::Status Wait(const absl::Status& failure, std::chrono::seconds retry_after = {});

  // Starts afresh, after a try that got somewhere.
  void Reset();

 private:
  const HubOptions& options_;
  int retries_ = 0;
  std::chrono::seconds waited_{0};
};

}  // namespace reprise
