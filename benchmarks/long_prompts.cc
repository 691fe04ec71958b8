// What a prompt of 2,000 tokens costs on a real back end: its time to first token from a cold and
// from a warm prefix cache, and the gaps that it makes in a stream that runs beside it. Also how
// soon a prompt that is far too long is refused.
//
//   long_prompts_benchmark MODEL THREADS
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <future>
#include <iterator>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "benchmarks/engine_benchmark.h"
#include "engine/base/status.h"
#include "engine/engine.h"

namespace reprise {
namespace {

constexpr int kPrefixTokens = 2000;
constexpr int kQuestionTokens = 24;

double Milliseconds(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

// A long prefix and then a short question, both of random tokens. Equal seeds give equal tokens.
Request Prompt(const Engine& engine, uint32_t prefix_seed, uint32_t question_seed) {
  Request request = {.max_tokens = 1};
  for (const auto& [seed, tokens] :
       {std::pair(prefix_seed, kPrefixTokens), {question_seed, kQuestionTokens}}) {
    std::mt19937 random(seed);
    std::generate_n(std::back_inserter(request.input.prompt_token_ids), tokens,
                    [&] { return random() % engine.info().vocab_size; });
  }
  return request;
}

absl::Status TimeCachedPrefix(Engine& engine) {
  for (const uint32_t prefix : {1, 2, 3}) {
    ASSIGN_OR_RETURN(const FinishedAnswer cold, Ask(engine, Prompt(engine, prefix, 100)));
    ASSIGN_OR_RETURN(const FinishedAnswer warm, Ask(engine, Prompt(engine, prefix, 200)));
    const double cold_ms = Milliseconds(cold.finish.time_to_first_token);
    const double warm_ms = Milliseconds(warm.finish.time_to_first_token);
    std::printf("first token: %.1f ms with %d tokens cached, %.1f ms with %d: %.1f times sooner\n",
                cold_ms, cold.finish.cached_tokens, warm_ms, warm.finish.cached_tokens,
                cold_ms / warm_ms);
  }
  return absl::OkStatus();
}

absl::Status TimeRefusals(Engine& engine) {
  for (const char* piece : {"Some words, 12 digits. ", "a", " ", "中文"}) {
    std::string text;
    while (text.size() < 8'000'000) text += piece;
    const Request request = {.input = {.messages = {{"user", text}}}};
    const absl::Status refusal = Ask(engine, request).status();
    if (ReasonOf(refusal) != ErrorReason::kContextLength)
      return absl::InternalError(Cat("expected CONTEXT_LENGTH, found ", refusal.ToString()));
    std::printf("a message of 8 MB of \"%s\" is refused in %.1f ms\n", piece,
                Milliseconds(Clock::now() - request.arrival));
  }
  return absl::OkStatus();
}

// Shuts the engine down, so that the stream's sink is not called again.
absl::Status TimeStreamBesidePrompt(Engine& engine) {
  constexpr size_t kTokensAlone = 16;
  std::vector<Clock::duration> gaps;
  std::promise<void> under_way;
  const auto sink = [&, last = Clock::now()](const Event& event) mutable {
    const Clock::time_point now = Clock::now();
    if (gaps.size() < kTokensAlone && (event.end || gaps.size() + 1 == kTokensAlone)) {
      under_way.set_value();
    }
    if (!event.end) gaps.push_back(now - std::exchange(last, now));
  };
  RETURN_IF_ERROR(
      engine.Generate({.input = {.prompt = "Once"}, .ignore_eos = true, .speculation = false}, sink)
          .status());
  under_way.get_future().wait();
  const absl::StatusOr<FinishedAnswer> prompt = Ask(engine, Prompt(engine, 4, 100));
  engine.Shutdown();
  RETURN_IF_ERROR(prompt.status());

  const auto beside = gaps.begin() + kTokensAlone;
  std::sort(gaps.begin(), beside);
  std::sort(beside, gaps.end());
  std::printf(
      "a stream's gaps: median %.1f ms alone; median %.1f ms and at most %.1f ms beside a "
      "prompt whose first token takes %.1f ms\n",
      Milliseconds(gaps[kTokensAlone / 2]), Milliseconds(beside[(gaps.end() - beside) / 2]),
      Milliseconds(gaps.back()), Milliseconds(prompt->finish.time_to_first_token));
  return absl::OkStatus();
}

absl::Status Run(const char* model, int threads) {
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Engine> engine,
      Engine::Create(
          {.model = model, .backend_options = {.threads = threads}, .kv_cache_tokens = 8192}));
  RETURN_IF_ERROR(Ask(*engine, {.input = {.prompt = "Warm up"}, .max_tokens = 4}).status());
  RETURN_IF_ERROR(TimeRefusals(*engine));
  RETURN_IF_ERROR(TimeCachedPrefix(*engine));
  return TimeStreamBesidePrompt(*engine);
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  int threads = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[2], &threads) || threads < 1) {
    std::fprintf(stderr, "usage: %s MODEL THREADS\n", argv[0]);
    return 2;
  }
  const absl::Status status = reprise::Run(argv[1], threads);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
