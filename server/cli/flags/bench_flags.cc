#include "server/cli/flags/bench_flags.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/errors.h"
#include "server/cli/flags/readers.h"

namespace reprise {
namespace {

constexpr double kMinRate = 0.001;
constexpr int kMaxRate = 100'000;
constexpr int kMaxConnections = 256;

std::vector<double> ReadRates(const std::string& text) {
  std::vector<double> rates;
  for (const auto piece : absl::StrSplit(text, ',')) {
    double& rate = rates.emplace_back();
    if (!(absl::SimpleAtod(piece, &rate) && rate >= kMinRate && rate <= kMaxRate)) {
      Refuse(Cat("a number from ", kMinRate, " to ", kMaxRate), Cat(piece));
    }
  }
  return rates;
}

std::chrono::nanoseconds ReadPositiveSeconds(const std::string& text) {
  const std::chrono::nanoseconds time = ReadSeconds(text);
  if (time.count() == 0) Refuse("more than 0 seconds", text);
  return time;
}

}  // namespace

absl::StatusOr<std::vector<LoadCase>> BenchFlags::Cases() const {
  const std::array sizes = {prompt_tokens.size(), output_tokens.size(),
                            rates.empty() ? concurrency.size() : rates.size()};
  const size_t count = std::ranges::max(sizes);
  if (std::ranges::any_of(sizes, [&](size_t size) { return size != 1 && size != count; })) {
    return Error(
        ErrorReason::kBadRequest,
        Cat("--prompt-tokens, --output-tokens and ", rates.empty() ? "--concurrency" : "--rate",
            " take lists of equal length or of one, and have lengths ",
            absl::StrJoin(sizes, ", ")));
  }
  std::vector<LoadCase> cases(count);
  for (size_t i = 0; i < count; ++i) {
    const auto pick = [i](const auto& list) { return list[i % list.size()]; };
    cases[i].shape = {pick(prompt_tokens), pick(output_tokens), pick(concurrency)};
    if (!rates.empty()) cases[i].rate = pick(rates);
  }
  return cases;
}

void AddBenchFlags(Command command, BenchFlags& bench, Flag target) {
  const auto add_list = [&](const char* name, std::vector<int>& list, const char* help) {
    return command.Add(name, "N,...", list, ReadCounts, Cat(help, ". Default: ", list[0]));
  };
  const auto add_time = [&](const char* name, Clock::duration& time, const char* help) {
    return command.Add(name, "SECONDS", time, ReadPositiveSeconds,
                       Cat(help, ". Default: ", time / std::chrono::seconds(1)));
  };
  add_list("--prompt-tokens", bench.prompt_tokens, "In each prompt");
  add_list("--output-tokens", bench.output_tokens, "In each answer");
  const Flag concurrency = add_list("--concurrency", bench.concurrency, "Streams at once");
  const Flag rate = command.Add("--rate", "X,...", bench.rates, ReadRates,
                                "Requests a second, whether or not earlier ones have ended");
  rate.Exclude(concurrency);

  LoadOptions& load = bench.load;
  const Flag duration = add_time("--duration", load.duration, "Start requests for this long");
  const Flag requests =
      command.Add("--requests", "N", load.requests, ReadCount, "Start this many instead");
  requests.Exclude(duration);
  const Flag timeout = add_time("--timeout", load.timeout, "For each call");
  const Flag connections =
      command.Add("--connections", "N", load.connections, ReadInteger<int, 1, kMaxConnections>,
                  Cat("gRPC's calls take them in turn. Default: ", load.connections));
  const Flag schema = command.Add("--json-schema", "FILE", load.json_schema, ReadTextFile,
                                  "One stream at a time gets this schema. Only over gRPC");
  for (const Flag flag : {rate, duration, requests, timeout, connections, schema}) {
    flag.Need(target);
  }

  command.AddSwitch("--json", bench.json, "One JSON object a line");
  command.SetFooter("Lists of equal length, or of one, run several cases in turn.");
}

}  // namespace reprise
