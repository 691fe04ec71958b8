// What a client saw of many answers, and the figures that follow from it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/request.h"

namespace reprise {

// A message that had tokens.
struct Delivery {
  Clock::time_point time;
  int tokens = 0;
};

// In milliseconds. A percentile is the least sample that so many of the samples do not exceed.
struct Spread {
  double mean = 0, p50 = 0, p90 = 0, p99 = 0, max = 0;
};

// All but `errors` are of the answers that completed. A spread is absent if it has no sample.
struct LoadResult {
  double seconds = 0;  // Until the last call has ended, and at least the duration.
  int64_t completed = 0;
  int64_t output_tokens = 0;
  double tokens_per_message = 0;
  std::optional<Spread> first_token;
  // One for each later token. Those that share a message came at once, so only its first waited.
  std::optional<Spread> token_gap;
  std::optional<Spread> time_per_token;  // One for each answer: the mean of its gaps.
  std::optional<Spread> total;
  std::map<std::string, int64_t> errors;  // By reason.
  std::string first_error;
};

class Tally {
 public:
  // `due` is when the request should have been sent. There is at least one delivery.
  void AddAnswer(Clock::time_point due, const std::vector<Delivery>& deliveries,
                 Clock::time_point end);
  void AddError(const std::string& reason, const std::string& message);

  LoadResult Sum(Clock::duration time) &&;

 private:
  LoadResult result_;
  int64_t messages_ = 0;
  std::vector<double> first_token_, token_gap_, time_per_token_, total_;  // Milliseconds.
};

}  // namespace reprise
