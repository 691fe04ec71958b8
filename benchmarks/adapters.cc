// What adapters cost: the speed of 16 streams, each on a rank-16 adapter of its own that changes
// every projection, against that of an engine with no adapter. The engines take turns.
//
//   adapters_benchmark MODEL THREADS ROUNDS
#include <cstdio>
#include <memory>
#include <vector>

#include "benchmarks/engine_benchmark.h"
#include "engine/bench/in_process.h"

namespace reprise {
namespace {

constexpr BenchCase kCase = {.prompt_tokens = 32, .output_tokens = 24, .concurrency = 16};

absl::Status Run(const char* model, int threads, int rounds) {
  const EngineOptions plain = {
      .model = model, .backend_options = {.threads = threads}, .kv_cache_tokens = 2048};
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> base, Engine::Create(plain));
  std::puts("adapters       base tok/s  decode ratio  range         prefill ratio");
  for (const char* kind : {"random:16", "random:16:f32"}) {
    EngineOptions options = plain;
    for (int i = 0; i < kCase.concurrency; ++i) options.adapters.push_back({Cat(i), kind});
    ASSIGN_OR_RETURN(const std::unique_ptr<Engine> adapted, Engine::Create(options));
    std::vector<double> base_rates, decode, prefill;
    for (int round = 0; round < rounds; ++round) {
      ASSIGN_OR_RETURN(const BenchResult without, RunBench(*base, kCase));
      ASSIGN_OR_RETURN(const BenchResult with, RunBench(*adapted, kCase));
      base_rates.push_back(without.decode_tokens_per_second);
      decode.push_back(with.decode_tokens_per_second / without.decode_tokens_per_second);
      prefill.push_back(with.prefill_tokens_per_second / without.prefill_tokens_per_second);
    }
    std::printf("%-13s  %10.1f  %12.2f  %4.2f to %4.2f  %13.2f\n", kind, Median(base_rates),
                Median(decode), std::ranges::min(decode), std::ranges::max(decode),
                Median(prefill));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) { return reprise::BenchmarkMain(argc, argv, reprise::Run); }
