#include "engine/bench/in_process.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "engine/base/mutex.h"
#include "engine/base/status.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

constexpr int kWarmUpSteps = 3;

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
  if (info.states > 0 && bench.concurrency > info.states) {
    return InvalidArgument(bench.concurrency,
                           " streams need a recurrent state each, and there are ", info.states,
                           "; use fewer, or raise --recurrent-states");
  }
  if (bench.concurrency > streams) {
    return InvalidArgument(bench.concurrency, " streams cannot share a step, which holds ", streams,
                           "; raise --max-sequences and --max-batch-tokens");
  }
  const int64_t cached = bench.concurrency * RoundUp(length - 1, kPageTokens);
  if (cached > info.kv_cache_tokens) {
    return InvalidArgument("the streams need ", cached, " tokens of KV cache, which holds ",
                           info.kv_cache_tokens, "; use fewer, or raise --kv-cache-tokens");
  }
  const int64_t windows =
      bench.concurrency * RoundUp(info.sliding_window + kPageTokens - 1, kPageTokens);
  if (info.sliding_window > 0 && std::min(cached, windows) > info.kv_window_tokens) {
    return InvalidArgument("the streams need ", std::min(cached, windows),
                           " tokens in each sliding layer, which holds ", info.kv_window_tokens,
                           "; use fewer, or lower --max-context");
  }
  return absl::OkStatus();
}

// Each request may run until it fills its share of the KV cache, because TimedRun cancels it when
// enough steps are timed. Each has its own salt, so that none shares a page. They take the
// engine's adapters in turn.
std::vector<Request> MakeRequests(const BenchCase& bench, const Engine& engine,
                                  std::mt19937& random) {
  const EngineInfo& info = engine.info();
  const int64_t share = info.kv_cache_tokens / kPageTokens / bench.concurrency * kPageTokens;
  const int64_t max_tokens =
      std::min<int64_t>(share + 1, info.context_length) - bench.prompt_tokens;
  std::vector<Request> requests(bench.concurrency,
                                {.max_tokens = bench.output_tokens == 1 ? 1 : max_tokens,
                                 .ignore_eos = true,
                                 .sampling = {.temperature = 0},
                                 .speculation = false});
  std::uniform_int_distribution<uint32_t> any_token(0, info.vocab_size - 1);
  const uint32_t first_token = any_token(random);
  for (size_t i = 0; i < requests.size(); ++i) {
    std::vector<uint32_t>& prompt = requests[i].input.prompt_token_ids;
    prompt.resize(bench.prompt_tokens);
    std::ranges::generate(prompt, [&] { return any_token(random); });
    prompt.front() = (first_token + i) % info.vocab_size;  // Distinct, however short they are.
    requests[i].cache_salt = Cat(engine.stats().steps, "/", i);
    if (!info.adapters.empty()) requests[i].adapter = info.adapters[i % info.adapters.size()].name;
  }
  return requests;
}

struct Timings {
  // When each stream got its first token, from the start of the run, in rising order.
  std::vector<Clock::duration> first_tokens;
  // The duration of each step that gave every stream a token other than its first.
  std::vector<Clock::duration> decode_steps;
};

// Runs requests concurrently, and records when their tokens come. Each stream is suspended from its
// first token until all streams have theirs, so that prompts and decoding are timed separately.
class TimedRun {
 public:
  // The run ends after `decode_steps` steps that give every stream a token, or when a stream ends.
  TimedRun(Engine& engine, int decode_steps) : engine_(engine), steps_left_(decode_steps) {}

  absl::StatusOr<Timings> Run(const std::vector<Request>& requests) ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    streams_ = requests.size();
    start_ = Clock::now();
    for (const Request& request : requests) {
      const absl::StatusOr<RequestId> id = engine_.Generate(
          request, [this, stream = ids_.size(), is_first = true](const Event& event) mutable {
            OnEvent(event, stream, std::exchange(is_first, false));
          });
      if (!id.ok()) {
        Stop(id.status());
        break;
      }
      ids_.push_back(*id);
    }
    while (ended_ != ids_.size()) stream_ended_.Wait(mutex_);
    RETURN_IF_ERROR(failure_);
    return timings_;
  }

 private:
  struct Step {
    int64_t number = 0;
    Clock::time_point end;
    size_t decoded = 0;  // How many streams got a token other than their first.
  };

  void OnEvent(const Event& event, size_t stream, bool is_first) ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    if (!event.token_ids.empty()) OnToken(stream, is_first);
    if (event.end) {
      ++ended_;
      stream_ended_.NotifyOne();
      if (!event.end->ok() && !absl::IsCancelled(event.end->status())) Stop(event.end->status());
    }
    if (timings_.first_tokens.size() == streams_ && (steps_left_ == 0 || ended_ > 0)) {
      Stop(absl::OkStatus());
    }
  }

  void OnToken(size_t stream, bool is_first) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (const int64_t number = engine_.stats().steps; number != step_.number) {
      step_before_ = std::exchange(step_, {number, Clock::now()});
    }
    if (is_first) {
      timings_.first_tokens.push_back(step_.end - start_);
      engine_.Suspend(ids_[stream]);
      if (timings_.first_tokens.size() < streams_) return;
      for (const RequestId id : ids_) engine_.Resume(id);
    } else if (++step_.decoded == streams_ && steps_left_ > 0) {
      timings_.decode_steps.push_back(step_.end - step_before_.end);
      --steps_left_;
    }
  }

  void Stop(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    failure_.Update(status);
    if (std::exchange(stopped_, true)) return;
    for (const RequestId id : ids_) engine_.Cancel(id);
  }

  Engine& engine_;
  Mutex mutex_;
  CondVar stream_ended_;
  int steps_left_ ABSL_GUARDED_BY(mutex_);
  size_t streams_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::time_point start_ ABSL_GUARDED_BY(mutex_);
  std::vector<RequestId> ids_ ABSL_GUARDED_BY(mutex_);
  // The last two steps that gave tokens.
  Step step_before_ ABSL_GUARDED_BY(mutex_);
  Step step_ ABSL_GUARDED_BY(mutex_);
  Timings timings_ ABSL_GUARDED_BY(mutex_);
  size_t ended_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<BenchResult> RunBench(Engine& engine, const BenchCase& bench) {
  const EngineInfo& info = engine.info();
  RETURN_IF_ERROR(CheckCase(bench, info));
  std::mt19937 random(1);  // The same prompts in every run.
  const BenchCase warm_up = {.prompt_tokens = std::min(bench.prompt_tokens, info.max_batch_tokens)};
  RETURN_IF_ERROR(
      TimedRun(engine, kWarmUpSteps).Run(MakeRequests(warm_up, engine, random)).status());

  TimedRun run(engine, bench.output_tokens - 1);
  ASSIGN_OR_RETURN(const Timings timings, run.Run(MakeRequests(bench, engine, random)));
  const double streams = bench.concurrency;
  BenchResult result = {.prefill_tokens_per_second =
                            streams * bench.prompt_tokens / Seconds(timings.first_tokens.back()),
                        .median_time_to_first_token_ms = MedianMilliseconds(timings.first_tokens)};
  if (bench.output_tokens == 1) return result;

  std::vector<Clock::duration> times = timings.decode_steps;
  if (times.empty()) {
    return absl::FailedPreconditionError(
        "no step held every stream, because the context or the KV cache has no room to spare; "
        "raise --max-context or --kv-cache-tokens");
  }
  result.decode_steps = static_cast<int>(times.size());
  result.decode_tokens_per_second =
      streams * result.decode_steps / Seconds(std::reduce(times.begin(), times.end()));
  result.median_decode_step_ms = MedianMilliseconds(std::move(times));
  return result;
}

}  // namespace reprise
