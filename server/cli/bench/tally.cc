#include "server/cli/bench/tally.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace reprise {
namespace {

double Milliseconds(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

std::optional<LatencyStats> StatsOf(std::vector<double> samples) {
  if (samples.empty()) return std::nullopt;
  std::ranges::sort(samples);
  const auto percentile = [&](size_t percent) {
    return samples[(samples.size() * percent - 1) / 100];
  };
  return LatencyStats{.mean = std::accumulate(samples.begin(), samples.end(), 0.0) / samples.size(),
                      .p50 = percentile(50),
                      .p90 = percentile(90),
                      .p99 = percentile(99),
                      .max = samples.back()};
}

}  // namespace

void Tally::AddAnswer(Clock::time_point due, const std::vector<Delivery>& deliveries,
                      Clock::time_point end) {
  const Clock::time_point first = deliveries.front().time;
  Clock::time_point previous = first;
  int64_t tokens = 0;
  for (const Delivery& delivery : deliveries) {
    if (tokens > 0) token_gap_.push_back(Milliseconds(delivery.time - previous));
    token_gap_.insert(token_gap_.end(), delivery.tokens - 1, 0);
    previous = delivery.time;
    tokens += delivery.tokens;
  }
  first_token_.push_back(Milliseconds(first - due));
  if (tokens > 1) time_per_token_.push_back(Milliseconds(previous - first) / (tokens - 1));
  total_.push_back(Milliseconds(end - due));
  ++result_.completed;
  result_.output_tokens += tokens;
  messages_ += std::ssize(deliveries);
}

void Tally::AddError(const std::string& reason, const std::string& message) {
  if (result_.errors.empty()) result_.first_error = message;
  ++result_.errors[reason];
}

LoadResult Tally::Summarize(Clock::duration time) && {
  result_.seconds = std::chrono::duration<double>(time).count();
  if (messages_ > 0) result_.tokens_per_message = 1.0 * result_.output_tokens / messages_;
  result_.first_token = StatsOf(std::move(first_token_));
  result_.token_gap = StatsOf(std::move(token_gap_));
  result_.time_per_token = StatsOf(std::move(time_per_token_));
  result_.total = StatsOf(std::move(total_));
  return std::move(result_);
}

}  // namespace reprise
