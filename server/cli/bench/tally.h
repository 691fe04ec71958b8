// Turns the load generator's observations into counts and latency statistics.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/request.h"

namespace reprise {

// The arrival of one response message that carried tokens.
struct Delivery {
  Clock::time_point time;
  int tokens = 0;
};

// In milliseconds. Percentiles are by nearest rank, so each is one of the samples.
struct LatencyStats {
  double mean = 0, p50 = 0, p90 = 0, p99 = 0, max = 0;
};

// Apart from the errors, the figures cover only the answers that completed. A latency is absent if
// it has no sample.
struct LoadResult {
  double seconds = 0;  // Until the last call has ended, and at least the duration.
  int64_t completed = 0;
  int64_t output_tokens = 0;
  double tokens_per_message = 0;
  std::optional<LatencyStats> first_token;
  // One sample for each token after the first. In a message with several tokens, the first gets the
  // whole gap and the others get 0.
  std::optional<LatencyStats> token_gap;
  std::optional<LatencyStats> time_per_token;  // One sample for each answer: the mean of its gaps.
  std::optional<LatencyStats> total;
  std::map<std::string, int64_t> errors;  // By reason.
  std::string first_error;
};

class Tally {
 public:
  // `due` is when the request should have been sent. `deliveries` must not be empty.
  void AddAnswer(Clock::time_point due, const std::vector<Delivery>& deliveries,
                 Clock::time_point end);
  void AddError(const std::string& reason, const std::string& message);

  LoadResult Summarize(Clock::duration time) &&;

 private:
  LoadResult result_;
  int64_t messages_ = 0;
  std::vector<double> first_token_, token_gap_, time_per_token_, total_;  // Milliseconds.
};

}  // namespace reprise
