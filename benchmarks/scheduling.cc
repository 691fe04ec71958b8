// The host's work for one step of 256 streams, with and without a long queue: that of the scheduler
// alone, and that of the engine's whole loop over a back end that computes nothing.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <future>
#include <memory>
#include <random>
#include <vector>

#include "engine/base/check.h"
#include "engine/checkpoint/random.h"
#include "engine/engine.h"
#include "engine/scheduler/scheduler.h"
#include "kernels/arithmetic.h"
#include "tests/support/small_config.h"

namespace reprise {
namespace {

constexpr int kStreams = 256;
constexpr int kStepRows = 2048;
constexpr int kVocabulary = 32000;
constexpr int kOutputTokens = 256;
constexpr int kMeasuredSteps = 1000;

using Times = std::vector<Clock::duration>;

template <typename Token>
std::vector<Token> RandomTokens(int count) {
  static std::minstd_rand random;
  std::vector<Token> tokens(count);
  std::ranges::generate(tokens, [] { return random() % kVocabulary; });
  return tokens;
}

// Plan and Commit, with two steps in flight. Streams end and others start all the time, and the
// prefix cache is full, so that each new page evicts one.
Times TimeScheduler(int prompt_tokens, int waiting) {
  const int context = prompt_tokens + 2 * kOutputTokens;
  Scheduler scheduler(
      {.rows = kStepRows, .sequences = kStreams, .outputs = kStreams, .context = context},
      kStreams * CeilDiv(context, kPageTokens));
  std::vector<SampledToken> samples(kStreams, {.token = 1});
  SequenceId id = 0;
  Times times;
  for (int step = 0; step < 2 * kMeasuredSteps; ++step) {
    while (scheduler.running() + scheduler.waiting() < kStreams + waiting) {
      const int length = prompt_tokens + kOutputTokens + id * 97 % kOutputTokens;
      scheduler.Add(id++, {RandomTokens<int32_t>(prompt_tokens), length, {}, ""});
    }
    const Clock::time_point start = Clock::now();
    scheduler.Plan();
    if (scheduler.steps_in_flight() == Executable::kMaxStepsInFlight) scheduler.Commit(samples);
    if (step >= kMeasuredSteps) times.push_back(Clock::now() - start);
  }
  return times;
}

class IdleExecutable final : public Executable {
 public:
  absl::Status SubmitBody(const StepBatch&) override { return absl::OkStatus(); }
  absl::Status SubmitTail(const StepBatch& batch) override {
    outputs_ = batch.outputs.size();
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<SampledToken>> Wait() override {
    return std::vector<SampledToken>(outputs_, {.token = 1000});
  }

 private:
  size_t outputs_ = 0;
};

class IdleBackend final : public Backend {
 public:
  const BackendInfo& info() const override { return info_; }
  absl::StatusOr<int64_t> FreeBytes() const override { return int64_t{1} << 40; }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return std::make_unique<Buffer>(Buffer::Description{.bytes = bytes});
  }
  absl::StatusOr<std::unique_ptr<Buffer>> AllocateKvPool(Shape heads, int pages) override {
    return std::make_unique<Buffer>(
        Buffer::Description{.kind = Buffer::Kind::kKvPool, .shape = heads, .pages = pages});
  }
  absl::StatusOr<std::unique_ptr<Buffer>> UploadMatrix(const WeightSource& source) override {
    return std::make_unique<Buffer>(
        Buffer::Description{Buffer::Kind::kMatrix, source.bytes(), source.shape, source.encoding});
  }
  absl::Status Write(const Binding&, std::span<const std::byte>) override { return {}; }
  absl::Status Read(const Binding&, std::span<std::byte>) override { return {}; }
  int64_t WorkspaceBytes(const Graph&, const StepLimits&) const override { return 0; }
  absl::StatusOr<std::unique_ptr<Executable>> Compile(const Program&) override {
    return std::make_unique<IdleExecutable>();
  }

 private:
  BackendInfo info_ = {.name = "idle"};
};

// Times whole iterations of the engine's loop, counting only those in which every stream decodes.
class IterationTimer final : public Observer {
 public:
  void OnStep(const StepReport& step) override {
    const Clock::time_point now = Clock::now();
    if (step.rows == kStreams && times_.size() < kMeasuredSteps) {
      times_.push_back(now - last_);
      if (times_.size() == kMeasuredSteps) done_.set_value(times_);
    }
    last_ = now;
  }
  Times Wait() { return done_.get_future().get(); }

 private:
  Clock::time_point last_;
  Times times_;
  std::promise<Times> done_;
};

// The whole loop: commands, deadlines, queue limits, scheduling, detokenising, statistics and
// events.
Times TimeLoop(int prompt_tokens, int waiting) {
  const Checkpoint checkpoint =
      RandomCheckpoint(SmallConfig({.layers = 1,
                                    .mlp_size = 64,
                                    .query_heads = 1,
                                    .embedding_rows = kVocabulary,
                                    .max_context = prompt_tokens + 2 * kMeasuredSteps}),
                       Encoding::kBf16);
  IterationTimer timer;
  const auto engine = Engine::Create({.max_sequences = kStreams,
                                      .max_batch_tokens = kStepRows,
                                      .observer = &timer,
                                      .max_queue = waiting + 1,
                                      .max_queue_time = std::chrono::hours(1)},
                                     checkpoint, std::make_unique<IdleBackend>());
  REPRISE_CHECK(engine.ok());
  // A request that is already past its deadline has its sink called at once. That sink blocks the
  // loop until all the other requests have been submitted.
  std::promise<void> all_in;
  const auto gate = [open = all_in.get_future().share()](const Event&) { open.wait(); };
  REPRISE_CHECK((*engine)->Generate({.input = {.prompt = "a"}, .deadline = {}}, gate).ok());
  for (int i = 0; i < kStreams + waiting; ++i) {
    const Request request = {.input = {.prompt_token_ids = RandomTokens<uint32_t>(prompt_tokens)},
                             .seed = i,
                             .deadline = Clock::now() + std::chrono::hours(1)};
    REPRISE_CHECK((*engine)->Generate(request, [](const Event&) {}).ok());
  }
  all_in.set_value();
  return timer.Wait();
}

void Print(const char* what, int prompt_tokens, int waiting, Times times) {
  std::ranges::sort(times);
  const auto percentile = [&times](int percent) {
    return std::chrono::duration<double, std::micro>(times[times.size() * percent / 100]).count();
  };
  std::printf("%-9s  %6d  %7d  %9.1f  %6.1f\n", what, prompt_tokens, waiting, percentile(50),
              percentile(99));
}

}  // namespace
}  // namespace reprise

int main() {
  std::puts("what       prompt  waiting  median us  p99 us");
  for (const int prompt_tokens : {512, 3500}) {
    for (const int waiting : {0, 10000}) {
      reprise::Print("scheduler", prompt_tokens, waiting,
                     reprise::TimeScheduler(prompt_tokens, waiting));
      reprise::Print("loop", prompt_tokens, waiting, reprise::TimeLoop(prompt_tokens, waiting));
    }
  }
}
