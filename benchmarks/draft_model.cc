// What a draft model gains on ordinary chat answers, and costs under load: the speed with drafts
// and without, alternating on one engine. It needs two real chat models. Each round asks other
// questions.
//
//   draft_model_benchmark MODEL,DRAFT_MODEL THREADS ROUNDS
#include <array>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "benchmarks/engine_benchmark.h"

namespace reprise {
namespace {

constexpr std::array kQuestions = {
    "Explain how a refrigerator keeps food cold.",
    "What should I see on a weekend in Lisbon?",
    "Write an email that asks my landlord to repair the heating.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "What are the advantages and disadvantages of working from home?",
    "Tell me a story about a girl who finds a lost dog.",
    "How do I make a simple tomato sauce?",
    "Why did the Roman Empire fall?",
};

struct Load {
  const char* name;
  int streams;
  float temperature;
  uint32_t max_tokens;
};

struct Timed {
  std::vector<std::string> texts;
  double rate = 0;  // Tokens per second of all streams, after each one's first.
};

absl::StatusOr<Timed> Time(Engine& engine, const Load& load, int round, bool drafts) {
  std::vector<PendingAnswer> pending(load.streams);
  for (int i = 0; i < load.streams; ++i) {
    Request request = {
        .input = {.messages = {{"user", kQuestions[(round + i) % kQuestions.size()]}}},
        .max_tokens = load.max_tokens,
        .sampling = {.temperature = load.temperature},
        .seed = round * load.streams + i,
        .speculation = drafts};
    // A lone stream's prompt is new to both models. A crowd's are cached, so that all decode at
    // once.
    if (load.streams == 1) request.cache_salt = Cat(engine.stats().steps);
    ASSIGN_OR_RETURN(pending[i], StartRequest(engine, request));
  }
  Timed timed;
  for (PendingAnswer& each : pending) {
    ASSIGN_OR_RETURN(const FinishedAnswer answer, each.get());
    timed.texts.push_back(answer.text);
    timed.rate += answer.decode_rate();
  }
  return timed;
}

absl::Status Measure(Engine& engine, const Load& load, int rounds) {
  if (load.streams > 1)
    RETURN_IF_ERROR(Time(engine, {load.name, load.streams, 0, 2}, 0, false).status());
  const EngineStats before = engine.stats();
  std::vector<double> plain_rates, ratios;
  Timed on, off;
  for (int round = 0; round < rounds; ++round) {
    for (const bool drafts : {round % 2 == 0, round % 2 != 0}) {
      ASSIGN_OR_RETURN((drafts ? on : off), Time(engine, load, round, drafts));
    }
    if (on.texts != off.texts) return absl::InternalError(Cat(load.name, ": the answers differ"));
    plain_rates.push_back(off.rate);
    ratios.push_back(on.rate / off.rate);
  }
  const EngineStats after = engine.stats();
  std::printf(
      "%-18s  %9.1f  %5.2f  %4.2f to %4.2f  %7.1f  %8.1f\n", load.name, Median(plain_rates),
      Median(ratios), std::ranges::min(ratios), std::ranges::max(ratios),
      static_cast<double>(after.draft_tokens - before.draft_tokens) / rounds,
      static_cast<double>(after.accepted_draft_tokens - before.accepted_draft_tokens) / rounds);
  std::fflush(stdout);
  return absl::OkStatus();
}

absl::Status Run(const char* models, int threads, int rounds) {
  const std::pair<std::string, std::string> paths = absl::StrSplit(models, ',');
  if (paths.second.empty()) return InvalidArgument("expected MODEL,DRAFT_MODEL");
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine,
                   Engine::Create({.model = paths.first,
                                   .draft_model = paths.second,
                                   .backend_options = {.threads = threads},
                                   .kv_cache_tokens = 4096}));
  RETURN_IF_ERROR(Ask(*engine, {.input = {.prompt = "Warm up"}, .max_tokens = 4}).status());
  std::puts("load                off tok/s  ratio  range         drafted  accepted");
  for (const Load& load :
       {Load{"1 stream, greedy", 1, 0, 96}, Load{"1 stream, sampled", 1, 0.7F, 96},
        Load{"16 streams", 16, 0.7F, 24}}) {
    RETURN_IF_ERROR(Measure(*engine, load, rounds));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) { return reprise::BenchmarkMain(argc, argv, reprise::Run); }
