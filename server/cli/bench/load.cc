#include "server/cli/bench/load.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <random>
#include <set>
#include <utility>

#include "engine/base/status.h"
#include "engine/errors.h"
#include "server/cli/bench/load_client.h"

namespace reprise {
namespace {

// At a fixed concurrency, the wait after a failed call, so that refusals do not become the load.
constexpr std::chrono::milliseconds kWaitAfterError{100};

// Decides when each request is due. Latencies count from that time and not from the actual send, so
// a generator that falls behind hides no delay (coordinated omission).
class ArrivalSchedule {
 public:
  ArrivalSchedule(const LoadCase& load, const LoadOptions& options, Clock::time_point start)
      : start_(start),
        left_(options.requests.value_or(std::numeric_limits<int>::max())),
        end_(options.requests ? Clock::time_point::max() : start + options.duration) {
    for (int i = 0; i < (load.rate ? 1 : load.shape.concurrency); ++i) due_.insert(start);
    if (!load.rate) return;
    span_ = options.requests ? Seconds(*options.requests / *load.rate) : Seconds(options.duration);
    left_ = std::max<int64_t>(1, std::llround(span_->count() * *load.rate));
  }

  // When the next request is due, or nullopt if none is scheduled.
  std::optional<Clock::time_point> Next() const {
    if (left_ == 0 || due_.empty() || *due_.begin() >= end_) return std::nullopt;
    return *due_.begin();
  }

  void NoteStart() {
    const Seconds last = due_.extract(due_.begin()).value() - start_;
    if (--left_ == 0 || !span_) return;
    // Given their number, Poisson arrivals are uniform over the span, so draw the minimum of
    // `left_` uniform times. Drawing independent gaps would make a short run miss its rate by far.
    const double share = 1 - std::pow(std::uniform_real_distribution<>()(random_), 1.0 / left_);
    due_.insert(start_ + std::chrono::floor<Clock::duration>(last + (*span_ - last) * share));
  }

  void NoteEnd(Clock::time_point time, bool completed) {
    if (!span_) due_.insert(completed ? time : time + kWaitAfterError);
  }

 private:
  using Seconds = std::chrono::duration<double>;

  const Clock::time_point start_;
  int64_t left_;  // Requests that may still start.
  const Clock::time_point end_;
  std::optional<Seconds> span_;  // With a rate, the time over which requests arrive.
  std::multiset<Clock::time_point> due_;
  std::mt19937 random_{1};  // The same arrivals in every run.
};

// Runs one case, on the calling thread.
class CaseRunner {
 public:
  CaseRunner(LoadClient& client, const LoadCase& load, const LoadOptions& options)
      : client_(client),
        options_(options),
        load_(load),
        any_token_(0, client.model().vocab_size - 1) {}

  LoadResult Run() && {
    while (true) {
      // Alternate between starting one call and handling one event, so that neither starves.
      if (const auto due = schedule_.Next(); due && *due <= Clock::now()) Start(*due);
      const auto due = schedule_.Next();
      if (!due && open_calls_ == 0) break;
      if (const std::optional<EndedCall> call = client_.Advance(due)) End(*call);
    }
    // At a low rate the last call may end early, but the idle time after it is part of the run.
    const Clock::duration min_time = options_.requests ? Clock::duration() : options_.duration;
    return std::move(tally_).Summarize(std::max(Clock::now() - start_, min_time));
  }

 private:
  // The request samples, because a greedy answer to a random prompt soon loops, which would
  // overstate the gain from drafts.
  LoadRequest MakeRequest() {
    ++started_;
    LoadRequest request = {.prompt = std::vector<uint32_t>(load_.shape.prompt_tokens),
                           .output_tokens = load_.shape.output_tokens,
                           .seed = started_,
                           .cache_salt = Cat(salt_, "/", started_)};
    for (uint32_t& token : request.prompt) token = any_token_(random_);
    if (!std::exchange(schema_is_taken_, true)) request.json_schema = options_.json_schema;
    return request;
  }

  void Start(Clock::time_point due) {
    schedule_.NoteStart();
    if (open_calls_ == kMaxOpenCalls) {
      tally_.AddError("NOT_SENT", Cat(kMaxOpenCalls, " calls were open; lower --rate"));
      return;
    }
    client_.Start(due, MakeRequest());
    ++open_calls_;
  }

  void End(const EndedCall& call) {
    const bool completed = call.error.empty() && call.has_finish && !call.deliveries.empty();
    if (completed) {
      tally_.AddAnswer(call.due, call.deliveries, call.end);
    } else if (call.error.empty()) {
      tally_.AddError("NO_FINISH", "a stream ended with OK before its answer did");
    } else {
      tally_.AddError(call.error, call.error_message);
    }
    schedule_.NoteEnd(call.end, completed);
    if (call.has_schema) schema_is_taken_ = false;
    --open_calls_;
  }

  LoadClient& client_;
  const LoadOptions& options_;
  const LoadCase& load_;
  std::uniform_int_distribution<uint32_t> any_token_;
  std::mt19937 random_{1};  // The same prompts in every run.
  // A new cache salt for each run, so that the server has none of the prompts cached.
  const uint32_t salt_ = std::random_device()();
  uint64_t started_ = 0;
  int open_calls_ = 0;
  bool schema_is_taken_ = false;  // By an open call.
  Tally tally_;
  const Clock::time_point start_ = Clock::now();
  ArrivalSchedule schedule_{load_, options_, start_};
};

absl::Status CheckCase(const BenchCase& shape, const RemoteModel& model) {
  if (shape.concurrency > kMaxOpenCalls) {
    return Error(ErrorReason::kBadRequest, Cat("--concurrency is ", shape.concurrency,
                                               ", but at most ", kMaxOpenCalls, " with --target"));
  }
  const int64_t length = int64_t{shape.prompt_tokens} + shape.output_tokens;
  if (!model.context_length || length <= *model.context_length) return absl::OkStatus();
  return InvalidArgument("a stream has ", length, " tokens, but the server's context holds ",
                         *model.context_length, "; use fewer, or raise its --max-context");
}

}  // namespace

absl::Status RunLoad(const Target& target, const std::vector<LoadCase>& cases,
                     const LoadOptions& options, const LoadSink& sink) {
  if (IsUrl(target.address) && !options.json_schema.empty()) {
    return Error(ErrorReason::kBadRequest,
                 "--json-schema: servers differ in how HTTP takes a schema; give the HOST:PORT of "
                 "the server's --listen as --target");
  }
  ASSIGN_OR_RETURN(
      const std::unique_ptr<LoadClient> client,
      IsUrl(target.address) ? ConnectOverHttp(target, options) : ConnectOverGrpc(target, options));
  for (const LoadCase& load : cases) RETURN_IF_ERROR(CheckCase(load.shape, client->model()));
  for (const LoadCase& load : cases)
    sink(client->model(), load, CaseRunner(*client, load, options).Run());
  return absl::OkStatus();
}

}  // namespace reprise
