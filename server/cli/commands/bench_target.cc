// `reprise bench --target`: prints the load generator's results as a table or as JSON.

#include <array>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "nlohmann/json.hpp"
#include "server/cli/commands/commands.h"

namespace reprise {
namespace {

using Json = nlohmann::json;

// One latency of a LoadResult, with its label in the table and its key in JSON.
struct LatencyRow {
  const char* label;
  const char* key;
  std::optional<LatencyStats> LoadResult::* stats;
};

constexpr std::array<LatencyRow, 4> kLatencyRows = {{
    {"first token", "time_to_first_token_ms", &LoadResult::first_token},
    {"token gap", "token_gap_ms", &LoadResult::token_gap},
    {"time per token", "time_per_token_ms", &LoadResult::time_per_token},
    {"whole answer", "total_ms", &LoadResult::total},
}};

int64_t Failures(const LoadResult& result) {
  int64_t sum = 0;
  for (const auto& [reason, count] : result.errors) sum += count;
  return sum;
}

std::string AsTable(const LoadCase& load, const LoadResult& result) {
  const double requests_per_second = result.completed / result.seconds;
  std::string table = absl::StrFormat(
      "prompt %d, output %d, %s: %d completed and %d failed in %.1f s\n"
      "  %.1f output tok/s, %.1f prompt tok/s, %.2f requests/s, %.2f tokens a message\n"
      "  %-14s %10s %10s %10s %10s %10s\n",
      load.shape.prompt_tokens, load.shape.output_tokens,
      load.rate ? Cat("rate ", *load.rate) : Cat("concurrency ", load.shape.concurrency),
      result.completed, Failures(result), result.seconds, result.output_tokens / result.seconds,
      requests_per_second * load.shape.prompt_tokens, requests_per_second,
      result.tokens_per_message, "ms", "mean", "p50", "p90", "p99", "max");
  for (const LatencyRow& latency : kLatencyRows) {
    const std::optional<LatencyStats>& stats = result.*latency.stats;
    if (!stats) continue;
    absl::StrAppendFormat(&table, "  %-14s %10.2f %10.2f %10.2f %10.2f %10.2f\n", latency.label,
                          stats->mean, stats->p50, stats->p90, stats->p99, stats->max);
  }
  if (result.errors.empty()) return table;
  return Cat(table, "  errors: ", absl::StrJoin(result.errors, ", ", absl::PairFormatter(" ")),
             "\n");
}

Json AsJson(const std::optional<LatencyStats>& stats) {
  if (!stats) return nullptr;
  return {{"mean", stats->mean},
          {"p50", stats->p50},
          {"p90", stats->p90},
          {"p99", stats->p99},
          {"max", stats->max}};
}

std::string AsJsonLine(const RemoteModel& model, const LoadCase& load, const LoadResult& result) {
  const double requests_per_second = result.completed / result.seconds;
  Json object = {
      {"model", model.name},
      {"backend", model.backend},
      {"device", model.device},
      {"prompt_tokens", load.shape.prompt_tokens},
      {"output_tokens", load.shape.output_tokens},
      {"concurrency", load.rate ? Json() : Json(load.shape.concurrency)},
      {"rate", load.rate ? Json(*load.rate) : Json()},
      {"seconds", result.seconds},
      {"completed", result.completed},
      {"failed", Failures(result)},
      {"errors", result.errors},
      {"requests_per_second", requests_per_second},
      {"prompt_tokens_per_second", requests_per_second * load.shape.prompt_tokens},
      {"output_tokens_per_second", result.output_tokens / result.seconds},
      {"tokens_per_message", result.tokens_per_message},
  };
  for (const LatencyRow& latency : kLatencyRows)
    object[latency.key] = AsJson(result.*latency.stats);
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

absl::Status BenchAt(const Target& target, const std::vector<LoadCase>& cases,
                     const LoadOptions& options, bool json) {
  absl::Status failure;
  const auto print = [&](const RemoteModel& model, const LoadCase& load, const LoadResult& result) {
    std::cout << (json ? AsJsonLine(model, load, result) : AsTable(load, result)) << std::flush;
    if (result.errors.empty()) return;
    failure.Update(absl::AbortedError("requests failed, the first with: " + result.first_error));
  };
  RETURN_IF_ERROR(RunLoad(target, cases, options, print));
  return failure;
}

}  // namespace reprise
