#include "engine/bench.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "engine/base/arithmetic.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

constexpr int kWarmUpTokens = 4;

double Seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

double MedianMilliseconds(std::vector<Clock::duration> times) {
  std::ranges::sort(times);
  return 1000 * Seconds(times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

absl::Status CheckCase(const BenchCase& bench, const EngineInfo& info) {
  if (std::min({bench.prompt_tokens, bench.output_tokens, bench.concurrency}) < 1) {
    return InvalidArgument("prompt tokens, output tokens and concurrency must each be 1 or more");
  }
  const int64_t length = int64_t{bench.prompt_tokens} + bench.output_tokens;
  if (length > info.context_length) {
    return InvalidArgument("a stream has ", length, " tokens, but the context holds ",
                           info.context_length, "; use fewer, or raise --max-context");
  }
  const int streams = std::min(info.max_sequences, info.max_batch_tokens);
  if (bench.concurrency > streams) {
    return InvalidArgument(bench.concurrency, " streams cannot share a step, which holds ", streams,
                           "; raise --max-sequences and --max-batch-tokens");
  }
  const int64_t cached = bench.concurrency * RoundUp(length - 1, kPageTokens);
  if (cached > info.kv_cache_tokens) {
    return InvalidArgument("the streams need ", cached, " tokens of KV cache, which holds ",
                           info.kv_cache_tokens, "; use fewer, or raise --kv-cache-tokens");
  }
  return absl::OkStatus();
}

// The last stream to start ends the run. The others run ahead during its prompt and must still
// decode beside it, so each may use its whole share of the KV cache. None is then ever paused.
std::vector<Request> MakeRequests(const BenchCase& bench, const EngineInfo& info,
                                  std::mt19937& random) {
  const int64_t share = info.kv_cache_tokens / kPageTokens / bench.concurrency * kPageTokens;
  const int64_t most = std::min<int64_t>(share + 1, info.context_length) - bench.prompt_tokens;
  std::vector<Request> requests(bench.concurrency,
                                {.max_tokens = bench.output_tokens == 1 ? 1 : most,
                                 .ignore_eos = true,
                                 .sampling = {.temperature = 0}});
  std::uniform_int_distribution<uint32_t> any_token(0, info.vocab_size - 1);
  const uint32_t first_token = any_token(random);
  for (size_t i = 0; i < requests.size(); ++i) {
    std::vector<uint32_t>& prompt = requests[i].input.prompt_token_ids;
    prompt.resize(bench.prompt_tokens);
    std::ranges::generate(prompt, [&] { return any_token(random); });
    prompt.front() = (first_token + i) % info.vocab_size;  // Distinct, however short they are.
  }
  requests.back().max_tokens = bench.output_tokens;
  return requests;
}

// Runs requests at once, and notes when their tokens come.
class Race {
 public:
  explicit Race(Engine& engine) : engine_(engine) {}

  absl::Status Run(const std::vector<Request>& requests) {
    std::vector<RequestId> ids;
    absl::Status refusal;
    start_ = Clock::now();
    for (const Request& request : requests) {
      const bool is_last = &request == &requests.back();
      const absl::StatusOr<RequestId> id =
          engine_.Generate(request, [this, is_last, is_first = true](const Event& event) mutable {
            Note(event, std::exchange(is_first, false), is_last);
          });
      refusal = id.status();
      if (!id.ok()) break;
      ids.push_back(*id);
    }
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return last_has_ended_ || !refusal.ok(); });
    for (const RequestId id : ids) engine_.Cancel(id);
    changed_.wait(lock, [&] { return ended_ == ids.size(); });
    return refusal.ok() ? failure_ : refusal;
  }

  // From the start of the race, in rising order.
  const std::vector<Clock::duration>& first_tokens() const { return first_tokens_; }

  // Those of the steps that gave each of `streams` streams a token after its first.
  std::vector<Clock::duration> DecodeStepTimes(int streams) const {
    std::vector<Clock::duration> times;
    for (const auto& [number, step] : steps_) {
      const auto before = steps_.find(number - 1);
      if (step.decoded < streams || before == steps_.end()) continue;
      times.push_back(step.end - before->second.end);
    }
    return times;
  }

 private:
  struct Step {
    Clock::time_point end;
    int decoded = 0;
  };

  void Note(const Event& event, bool is_first, bool is_last_stream) {
    const std::lock_guard lock(mutex_);
    if (!event.token_ids.empty()) {
      Step& step = steps_.try_emplace(engine_.stats().steps, Step{Clock::now()}).first->second;
      if (is_first) {
        first_tokens_.push_back(step.end - start_);
      } else {
        ++step.decoded;
      }
    }
    if (!event.end) return;
    if (!absl::IsCancelled(event.end->status())) failure_.Update(event.end->status());
    ++ended_;
    last_has_ended_ |= is_last_stream;
    changed_.notify_one();
  }

  Engine& engine_;
  Clock::time_point start_;
  std::mutex mutex_;  // Guards the fields below while the race runs.
  std::condition_variable changed_;
  std::map<int64_t, Step> steps_;  // By number.
  std::vector<Clock::duration> first_tokens_;
  size_t ended_ = 0;
  bool last_has_ended_ = false;
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<BenchResult> RunBench(Engine& engine, const BenchCase& bench) {
  const EngineInfo& info = engine.info();
  RETURN_IF_ERROR(CheckCase(bench, info));
  std::mt19937 random(1);  // The same prompts in every run.
  const BenchCase warm_up = {.prompt_tokens = std::min(bench.prompt_tokens, info.max_batch_tokens),
                             .output_tokens = kWarmUpTokens};
  RETURN_IF_ERROR(Race(engine).Run(MakeRequests(warm_up, info, random)));

  Race race(engine);
  RETURN_IF_ERROR(race.Run(MakeRequests(bench, info, random)));
  const double streams = bench.concurrency;
  BenchResult result = {.prefill_tokens_per_second =
                            streams * bench.prompt_tokens / Seconds(race.first_tokens().back()),
                        .median_time_to_first_token_ms = MedianMilliseconds(race.first_tokens())};
  if (bench.output_tokens == 1) return result;

  std::vector<Clock::duration> times = race.DecodeStepTimes(bench.concurrency);
  if (times.empty()) {
    return absl::FailedPreconditionError(
        "no step held every stream, because the first ones filled the context or the KV cache "
        "during the prompts of the last; raise --max-context, --kv-cache-tokens or "
        "--max-batch-tokens");
  }
  result.decode_steps = static_cast<int>(times.size());
  result.decode_tokens_per_second =
      streams * result.decode_steps / Seconds(std::reduce(times.begin(), times.end()));
  result.median_decode_step_ms = MedianMilliseconds(std::move(times));
  return result;
}

}  // namespace reprise
