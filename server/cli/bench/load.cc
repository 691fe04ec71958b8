#include "server/cli/bench/load.h"

#include <grpc/support/time.h>
#include <grpcpp/completion_queue.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <memory>
#include <random>
#include <set>
#include <unordered_map>
#include <utility>

#include "engine/base/status.h"
#include "reprise/v1/inference.grpc.pb.h"
#include "server/cli/client/connection.h"
#include "server/grpc/status.h"

namespace reprise {
namespace {

// At a fixed concurrency, the wait after a failed call, so that refusals do not become the load.
constexpr std::chrono::milliseconds kWaitAfterError{100};

// A relative deadline in gRPC's form.
gpr_timespec After(Clock::duration time) {
  return gpr_time_from_nanos(std::chrono::nanoseconds(time).count(), GPR_TIMESPAN);
}

struct Channel {
  Connection connection;
  v1::InferenceService::Stub stub{connection.channel()};

  void Prepare(grpc::ClientContext& context, const LoadOptions& options) const {
    connection.Authorize(context);
    context.set_deadline(std::chrono::system_clock::now() + options.timeout);
  }
};

// The call's error reason from the server's trailer, or else the name of its status code.
std::string ReasonOfCall(const grpc::Status& status, const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto reason = trailers.find(kReasonHeader); reason != trailers.end()) {
    return {reason->second.data(), reason->second.size()};
  }
  return absl::StatusCodeToString(static_cast<absl::StatusCode>(status.error_code()));
}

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

// One Generate call. It has one operation at a time in the completion queue, tagged with its own
// address.
struct Call {
  enum class Stage { kStarting, kReading, kFinishing };

  // Takes the result of the pending operation, and starts the next. Returns false once the call has
  // ended.
  bool Advance(bool ok, Clock::time_point now) {
    if (stage == Stage::kFinishing) return false;
    if (!ok) {
      stage = Stage::kFinishing;
      stream->Finish(&status, this);
      return true;
    }
    if (std::exchange(stage, Stage::kReading) == Stage::kReading) {
      if (response.token_ids_size() > 0) deliveries.push_back({now, response.token_ids_size()});
      has_finish = response.has_finish();
    }
    stream->Read(&response, this);
    return true;
  }

  Clock::time_point due;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReader<v1::GenerateResponse>> stream;
  Stage stage = Stage::kStarting;
  v1::GenerateResponse response;
  std::vector<Delivery> deliveries;
  bool has_finish = false;
  grpc::Status status;
};

// Runs one case, on the calling thread.
class CaseRunner {
 public:
  CaseRunner(std::deque<Channel>& channels, uint32_t vocab_size, const LoadCase& load,
             const LoadOptions& options)
      : channels_(channels), options_(options), load_(load), any_token_(0, vocab_size - 1) {}

  LoadResult Run() && {
    while (true) {
      // Alternate between starting one call and handling one event, so that neither starves.
      if (const auto due = schedule_.Next(); due && *due <= Clock::now()) Start(*due);
      const auto due = schedule_.Next();
      if (!due && calls_.empty()) break;
      void* tag = nullptr;
      bool ok = false;
      const gpr_timespec until = due ? After(*due - Clock::now()) : gpr_inf_future(GPR_TIMESPAN);
      if (queue_.AsyncNext(&tag, &ok, until) != grpc::CompletionQueue::GOT_EVENT) continue;
      Call& call = *static_cast<Call*>(tag);
      const Clock::time_point now = Clock::now();
      if (!call.Advance(ok, now)) End(call, now);
    }
    // At a low rate the last call may end early, but the idle time after it is part of the run.
    const Clock::duration min_time = options_.requests ? Clock::duration() : options_.duration;
    return std::move(tally_).Summarize(std::max(Clock::now() - start_, min_time));
  }

 private:
  // The request samples, because a greedy answer to a random prompt soon loops, which would
  // overstate the gain from drafts.
  v1::GenerateRequest MakeRequest() {
    v1::GenerateRequest request;
    for (int i = 0; i < load_.shape.prompt_tokens; ++i) {
      request.add_prompt_token_ids(any_token_(random_));
    }
    request.set_max_tokens(load_.shape.output_tokens);
    request.set_ignore_eos(true);
    request.set_temperature(1);
    request.set_seed(started_);
    request.set_cache_salt(Cat(salt_, "/", started_));
    return request;
  }

  void Start(Clock::time_point due) {
    schedule_.NoteStart();
    if (std::ssize(calls_) == kMaxOpenCalls) {
      tally_.AddError("NOT_SENT", Cat(kMaxOpenCalls, " calls were open; lower --rate"));
      return;
    }
    auto call = std::make_unique<Call>();
    Channel& channel = channels_[started_++ % channels_.size()];
    call->due = due;
    channel.Prepare(call->context, options_);
    call->stream = channel.stub.AsyncGenerate(&call->context, MakeRequest(), &queue_, call.get());
    Call* const tag = call.get();
    calls_.emplace(tag, std::move(call));
  }

  void End(Call& call, Clock::time_point now) {
    const bool completed = call.status.ok() && call.has_finish && !call.deliveries.empty();
    if (completed) {
      tally_.AddAnswer(call.due, call.deliveries, now);
    } else if (call.status.ok()) {
      tally_.AddError("NO_FINISH", "a stream ended with OK before its answer did");
    } else {
      tally_.AddError(ReasonOfCall(call.status, call.context), call.status.error_message());
    }
    schedule_.NoteEnd(now, completed);
    calls_.erase(&call);
  }

  std::deque<Channel>& channels_;
  const LoadOptions& options_;
  const LoadCase& load_;
  std::uniform_int_distribution<uint32_t> any_token_;
  std::mt19937 random_{1};  // The same prompts in every run.
  // A new cache salt for each run, so that the server has none of the prompts cached.
  const uint32_t salt_ = std::random_device()();
  uint64_t started_ = 0;
  grpc::CompletionQueue queue_;
  std::unordered_map<Call*, std::unique_ptr<Call>> calls_;
  Tally tally_;
  const Clock::time_point start_ = Clock::now();
  ArrivalSchedule schedule_{load_, options_, start_};
};

absl::Status CheckCase(const BenchCase& shape, const v1::GetModelResponse& model) {
  if (shape.concurrency > kMaxOpenCalls) {
    return Error(ErrorReason::kBadRequest, Cat("--concurrency is ", shape.concurrency,
                                               ", but at most ", kMaxOpenCalls, " with --target"));
  }
  const int64_t length = int64_t{shape.prompt_tokens} + shape.output_tokens;
  if (length <= model.context_length()) return absl::OkStatus();
  return InvalidArgument("a stream has ", length, " tokens, but the server's context holds ",
                         model.context_length(), "; use fewer, or raise its --max-context");
}

}  // namespace

absl::Status RunLoad(const Target& target, const std::vector<LoadCase>& cases,
                     const LoadOptions& options, const LoadSink& sink) {
  std::deque<Channel> channels;
  v1::GetModelResponse model;
  // GetModel makes each channel connect now, before anything is timed.
  for (int i = 0; i < options.connections; ++i) {
    ASSIGN_OR_RETURN(Connection connection, Connection::Open(target));
    Channel& channel = channels.emplace_back(std::move(connection));
    grpc::ClientContext context;
    channel.Prepare(context, options);
    RETURN_IF_ERROR(
        channel.connection.Explain(channel.stub.GetModel(&context, {}, &model), context));
  }
  for (const LoadCase& load : cases) RETURN_IF_ERROR(CheckCase(load.shape, model));
  for (const LoadCase& load : cases) {
    sink({model.name(), model.backend(), model.device()}, load,
         CaseRunner(channels, model.vocab_size(), load, options).Run());
  }
  return absl::OkStatus();
}

}  // namespace reprise
