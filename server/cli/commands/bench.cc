// `reprise bench` without --target: measures an engine in this process.

#include <iostream>

#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "nlohmann/json.hpp"
#include "server/cli/commands/commands.h"

namespace reprise {
namespace {

constexpr char kHeading[] =
    "prompt  output  streams  prefill tok/s  decode tok/s  step ms  first token ms\n";

std::string AsRow(const BenchCase& bench, const BenchResult& result) {
  return absl::StrFormat("%6d  %6d  %7d  %13.1f  %12.1f  %7.2f  %14.1f", bench.prompt_tokens,
                         bench.output_tokens, bench.concurrency, result.prefill_tokens_per_second,
                         result.decode_tokens_per_second, result.median_decode_step_ms,
                         result.median_time_to_first_token_ms);
}

std::string AsJson(const EngineOptions& options, const EngineInfo& info, const BenchCase& bench,
                   const BenchResult& result) {
  const nlohmann::json object = {
      {"model", options.model},
      {"backend", info.backend},
      {"device", info.device},
      {"threads", options.backend_options.threads},
      {"eager", options.backend_options.eager},
      {"fast_matmul", options.backend_options.fast_matmul},
      {"kv_cache_type", KvCacheTypeName(options.backend_options.kv_cache_type)},
      {"weight_bytes", info.weight_bytes},
      {"prompt_tokens", bench.prompt_tokens},
      {"output_tokens", bench.output_tokens},
      {"concurrency", bench.concurrency},
      {"prefill_tokens_per_second", result.prefill_tokens_per_second},
      {"decode_tokens_per_second", result.decode_tokens_per_second},
      {"decode_steps", result.decode_steps},
      {"median_decode_step_ms", result.median_decode_step_ms},
      {"median_time_to_first_token_ms", result.median_time_to_first_token_ms},
  };
  return object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

absl::Status Bench(const ModelFlags& model, const std::vector<LoadCase>& cases, bool json) {
  ModelFlags uncached = model;
  // No prompt is sent twice, so a prefix cache would only fill memory.
  uncached.engine.prefix_cache = false;
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, StartEngine(uncached));
  if (!json) std::cout << kHeading;
  for (const LoadCase& load : cases) {
    const BenchCase& bench = load.shape;
    ASSIGN_OR_RETURN(const BenchResult result, RunBench(*engine, bench));
    std::cout << (json ? AsJson(model.engine, engine->info(), bench, result) : AsRow(bench, result))
              << '\n'
              << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace reprise
