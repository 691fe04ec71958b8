#include "server/grpc/generate_call.h"

#include <chrono>
#include <utility>

#include "engine/base/status.h"
#include "server/grpc/messages.h"
#include "server/grpc/status.h"
#include "server/grpc/wire.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;

// A client gives up at its own deadline, a little before the server's copy of it.
constexpr milliseconds kDeadlineSlack{50};

Clock::time_point DeadlineOf(const grpc::CallbackServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return left < std::chrono::years(1) ? Clock::now() + left : Clock::time_point::max();
}

}  // namespace

Stream::Stream(OpenCalls& calls, grpc::CallbackServerContext& context, WorkerPool& writers,
               Metrics& metrics)
    : ServerCall(calls, context, "Generate"),
      writers_(writers),
      metrics_(metrics),
      deadline_(DeadlineOf(context)) {}

absl::Status Stream::Wanted() const {
  const std::lock_guard lock(mutex_);
  return abandoned_ || has_end_ ? Abandonment() : absl::OkStatus();
}

absl::StatusOr<bool> Stream::Submit(Engine& engine, const TokenizedRequest& request,
                                    CompileEffort effort) {
  std::unique_lock lock(mutex_);
  engine_ = &engine;
  lock.unlock();
  const auto sink = [self = Share()](Event event) { self->Receive(std::move(event)); };
  ASSIGN_OR_RETURN(const std::optional<RequestId> id, engine.Submit(request, effort, sink));
  lock.lock();
  id_ = id;
  SteerEngine();
  return id.has_value();
}

void Stream::Receive(Event event) {
  const std::lock_guard lock(mutex_);
  if (!has_end_) Enqueue(std::move(event));
}

void Stream::Fail(const absl::Status& why) {
  const std::lock_guard lock(mutex_);
  if (has_end_) return;
  failed_ = true;
  Enqueue({.end = why});
}

void Stream::Pause() {
  const std::lock_guard lock(mutex_);
  paused_ = writing_.has_value();
  SteerEngine();
}

void Stream::Drop() {
  std::unique_lock lock(mutex_);
  // A client that reads the last message late still gets its OK.
  if (!writing_ || finish_ || abandoned_ || dropped_) return;
  dropped_ = failed_ = true;
  outbox_ = {};
  Enqueue({.end = SlowReader()});
  lock.unlock();
  Account(SlowReader());
}

void Stream::Enqueue(Event event) {
  has_end_ = event.end.has_value();
  output_tokens_ += std::ssize(event.token_ids);
  outbox_.Push(std::move(event));
  SteerEngine();
  if (!std::exchange(sending_, true)) writers_.Post([self = Share()] { self->Send(); });
}

// Under the lock, so that the engine hears of changes in their order.
void Stream::SteerEngine() {
  if (!id_) return;
  if (abandoned_ || failed_) return engine_->Cancel(*std::exchange(id_, std::nullopt));
  const bool hold = paused_ || outbox_.bytes() >= kMaxResponseBytes;
  if (std::exchange(held_, hold) == hold) return;
  if (hold) {
    engine_->Suspend(*id_);
  } else {
    engine_->Resume(*id_);
  }
}

// Starts the next write, or finishes the call, or stops sending until there is more.
void Stream::Send() {
  std::unique_lock lock(mutex_);
  std::optional<Event> event = outbox_.Pop();
  while (abandoned_ && event && !event->end) event = outbox_.Pop();
  SteerEngine();
  sending_ = event.has_value();
  if (!event) return;
  const absl::Status error = abandoned_   ? Abandonment()
                             : event->end ? event->end->status()
                                          : absl::OkStatus();
  if (error.ok() && event->end) finish_ = **event->end;
  lock.unlock();
  return error.ok() ? Write(*event) : End(error);
}

void Stream::Write(const Event& event) {
  v1::GenerateResponse message = ToMessage(event);
  if (event.end) *message.mutable_finish() = ToMessage(**event.end, engine_->info().fingerprint);
  response_ = Serialize(message);
  {
    const std::lock_guard lock(mutex_);
    writing_ = {Clock::now(), response_.Length()};
  }
  StartWrite(&response_);
}

void Stream::OnWriteDone(bool ok) {
  response_.Clear();
  std::unique_lock lock(mutex_);
  writing_.reset();
  paused_ = false;
  abandoned_ |= !ok;
  const bool was_last = finish_.has_value();
  const bool dropped = dropped_;
  lock.unlock();
  if (!was_last) return Send();
  End(dropped ? SlowReader() : ok ? absl::OkStatus() : Abandonment());
}

void Stream::OnCancel() {
  const std::lock_guard lock(mutex_);
  abandoned_ = true;
  SteerEngine();
}

void Stream::End(const absl::Status& status) {
  Account(status);
  Finish(Conclude(status));
}

void Stream::Account(const absl::Status& status) {
  std::unique_lock lock(mutex_);
  std::vector<LogField> details = {{"output_tokens", output_tokens_}};
  if (finish_) {
    details.insert(details.end(),
                   {{"prompt_tokens", finish_->prompt_tokens},
                    {"cached_tokens", finish_->cached_tokens},
                    {"finish", FinishReasonName(finish_->reason)},
                    {"queue_ms", finish_->queue_time / milliseconds(1)},
                    {"first_token_ms", finish_->time_to_first_token / milliseconds(1)}});
  }
  lock.unlock();
  if (Report(status, details)) metrics_.CountRequest(status.code());
}

absl::Status Stream::Abandonment() const {
  return Clock::now() + kDeadlineSlack >= deadline_
             ? absl::DeadlineExceededError("the deadline has passed")
             : absl::CancelledError("the client has gone");
}

}  // namespace reprise
