// How often a real chat model finishes its answer under each of the tests' example schemas, at a
// temperature of 1.5. Python's jsonschema judges every finished answer, and the program fails if
// one is invalid. ROUNDS is the number of seeds for each schema, and a round takes minutes.
//
//   schema_answers_benchmark MODEL THREADS ROUNDS
#include <chrono>
#include <cstdio>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "benchmarks/engine_benchmark.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/engine.h"
#include "tests/constraint/example_schemas.h"
#include "tests/constraint/jsonschema.h"

namespace reprise {
namespace {

// A `top_k` of 0 samples from the whole vocabulary.
absl::Status Measure(Engine& engine, uint32_t top_k, uint32_t max_tokens, int rounds) {
  Request request = {.max_tokens = max_tokens, .sampling = {.temperature = 1.5, .top_k = top_k}};
  std::vector<PendingAnswer> pending;
  for (const ExampleSchema& example : ExampleSchemas()) {
    request.input = {
        .messages = {{"user", Cat("Write a short example in JSON of: ", example.name)}}};
    request.json_schema = example.schema;
    for (int round = 0; round < rounds; ++round) {
      request.seed = pending.size();
      ASSIGN_OR_RETURN(pending.emplace_back(), StartRequest(engine, request));
    }
  }

  Documents finished;
  int tokens = 0;
  for (size_t i = 0; i < pending.size(); ++i) {
    const ExampleSchema& example = ExampleSchemas()[i / rounds];
    ASSIGN_OR_RETURN(const FinishedAnswer answer, pending[i].get());
    tokens += answer.finish.output_tokens;
    if (answer.finish.reason == FinishReason::kEos) {
      finished.emplace_back(example.schema, answer.text);
    } else {
      std::fprintf(stderr, "unfinished, %s: %s\n", example.name.c_str(),
                   absl::CEscape(Excerpt(answer.text, 120)).c_str());
    }
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> verdicts, JsonschemaVerdicts(finished));
  for (size_t i = 0; i < verdicts.size(); ++i) {
    if (verdicts[i] == "ok") continue;
    return absl::InternalError(Cat("an answer is invalid: ", verdicts[i], "\nschema: ",
                                   finished[i].first, "\nanswer: ", finished[i].second));
  }
  std::printf("top_k %u, up to %u tokens: %zu of %zu answers ended in EOS, all valid; %d tokens\n",
              top_k, max_tokens, finished.size(), pending.size(), tokens);
  std::fflush(stdout);
  return absl::OkStatus();
}

absl::Status Run(const char* model, int threads, int rounds) {
  RETURN_IF_ERROR(CheckJsonschemaIsInstalled());
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine,
                   Engine::Create({.model = model,
                                   .backend_options = {.threads = threads},
                                   .max_context = 8192,
                                   .max_sequences = 64,
                                   .kv_cache_tokens = 32768,
                                   .max_queue = rounds * static_cast<int>(ExampleSchemas().size()),
                                   .max_queue_time = std::chrono::hours(24)}));
  RETURN_IF_ERROR(Measure(*engine, /*top_k=*/20, /*max_tokens=*/1024, rounds));
  // Without top_k a small model writes noise, and is slow to close a string that has no maxLength.
  return Measure(*engine, /*top_k=*/0, /*max_tokens=*/4096, rounds);
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) { return reprise::BenchmarkMain(argc, argv, reprise::Run); }
