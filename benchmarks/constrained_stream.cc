// One stream's decoding speed with a JSON schema and without, alternating on one engine. Drafts are
// off.
//
//   constrained_stream_benchmark MODEL THREADS ROUNDS
#include <chrono>
#include <cstdio>
#include <memory>
#include <vector>

#include "benchmarks/engine_benchmark.h"
#include "engine/base/status.h"
#include "engine/engine.h"

namespace reprise {
namespace {

constexpr uint32_t kTokens = 48;

// Sums the time of the decode steps. The rest of the decoding time is the loop's work between
// steps.
struct StepClock final : Observer {
  Clock::duration time{};

  void OnStep(const StepReport& step) override { time += step.time; }
  void OnFirstToken(Clock::duration, Clock::duration) override { time = {}; }
};

struct Series {
  std::vector<double> rates, loop_microseconds;
};

absl::Status Measure(Engine& engine, const StepClock& clock, const Request& request, Series& into) {
  ASSIGN_OR_RETURN(const FinishedAnswer answer, Ask(engine, request));
  const std::chrono::duration<double, std::micro> outside =
      answer.finish.total_time - answer.finish.time_to_first_token - clock.time;
  into.rates.push_back(answer.decode_rate());
  into.loop_microseconds.push_back(outside.count() / (answer.finish.output_tokens - 1));
  return absl::OkStatus();
}

absl::Status Run(const char* model, int threads, int rounds) {
  StepClock clock;
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine,
                   Engine::Create({.model = model,
                                   .backend_options = {.threads = threads},
                                   .kv_cache_tokens = 4096,
                                   .observer = &clock,
                                   .speculation = false}));
  Request request = {.input = {.prompt = "People:"}, .max_tokens = kTokens, .ignore_eos = true};
  RETURN_IF_ERROR(Ask(*engine, request).status());
  Series free, constrained;
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    request.seed = round;
    request.sampling.temperature = round % 4 < 2 ? 0 : 0.8F;
    for (const bool is_free : {round % 2 == 0, round % 2 != 0}) {
      request.json_schema = is_free ? "" : kPeopleSchema;
      RETURN_IF_ERROR(Measure(*engine, clock, request, is_free ? free : constrained));
    }
    ratios.push_back(constrained.rates.back() / free.rates.back());
  }
  std::printf("vocabulary %d; free: %.1f tok/s; constrained, as a ratio: %.3f (%.2f to %.2f)\n",
              engine->info().vocab_size, Median(free.rates), Median(ratios),
              std::ranges::min(ratios), std::ranges::max(ratios));
  std::printf("the loop between steps: %.0f us free, %.0f us constrained\n",
              Median(free.loop_microseconds), Median(constrained.loop_microseconds));
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) { return reprise::BenchmarkMain(argc, argv, reprise::Run); }
