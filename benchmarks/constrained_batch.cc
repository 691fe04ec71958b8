// The decoding speed of 32 streams when none, one or all of them have a JSON schema, taking turns
// on one engine. Drafts are off.
//
//   constrained_batch_benchmark MODEL THREADS ROUNDS
#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <vector>

#include "benchmarks/engine_benchmark.h"
#include "engine/base/status.h"
#include "engine/engine.h"

namespace reprise {
namespace {

constexpr int kStreams = 32;
constexpr uint32_t kTokens = 96;

// The sum of the streams' rates.
absl::StatusOr<double> TokensPerSecond(Engine& engine, int constrained, int round) {
  std::vector<PendingAnswer> answers(kStreams);
  for (int i = 0; i < kStreams; ++i) {
    ASSIGN_OR_RETURN(answers[i],
                     StartRequest(engine, {.input = {.prompt = "People:"},
                                           .max_tokens = kTokens,
                                           .ignore_eos = true,
                                           .sampling = {.temperature = 0.8F},
                                           .seed = round * kStreams + i,
                                           .json_schema = i < constrained ? kPeopleSchema : ""}));
  }
  double rate = 0;
  for (PendingAnswer& pending : answers) {
    ASSIGN_OR_RETURN(const FinishedAnswer answer, pending.get());
    rate += answer.decode_rate();
  }
  return rate;
}

absl::Status Compare(Engine& engine, int rounds) {
  RETURN_IF_ERROR(TokensPerSecond(engine, kStreams, rounds).status());  // Fills the mask cache.
  std::vector<double> free_rates;
  std::map<int, std::vector<double>> ratios;  // By how many streams have the schema.
  std::map<int, int64_t> late_masks;
  for (int round = 0; round < rounds; ++round) {
    ASSIGN_OR_RETURN(free_rates.emplace_back(), TokensPerSecond(engine, 0, round));
    for (const int constrained : {1, kStreams}) {
      const int64_t late_before = engine.stats().late_masks;
      ASSIGN_OR_RETURN(const double rate, TokensPerSecond(engine, constrained, round));
      ratios[constrained].push_back(rate / free_rates.back());
      late_masks[constrained] += engine.stats().late_masks - late_before;
    }
  }
  std::printf("vocabulary %d; no schema: %.0f tok/s\n", engine.info().vocab_size,
              Median(free_rates));
  for (const auto& [constrained, series] : ratios) {
    std::printf("%2d with a schema, as a ratio: %.3f (%.2f to %.2f); %.2f%% of masks were late\n",
                constrained, Median(series), std::ranges::min(series), std::ranges::max(series),
                100.0 * late_masks[constrained] / (rounds * constrained * kTokens));
  }
  return absl::OkStatus();
}

absl::Status Run(const char* model, int threads, int rounds) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine,
                   Engine::Create({.model = model,
                                   .backend_options = {.threads = threads},
                                   .max_sequences = kStreams,
                                   .kv_cache_tokens = 8192,
                                   .speculation = false}));
  return Compare(*engine, rounds);
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) { return reprise::BenchmarkMain(argc, argv, reprise::Run); }
