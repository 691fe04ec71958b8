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

// A client cancels at its own deadline, which passes a little before the server's copy does. A
// cancel this close to the deadline counts as DEADLINE_EXCEEDED.
constexpr milliseconds kDeadlineSlack{50};

Clock::time_point DeadlineOf(const grpc::CallbackServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return left < std::chrono::years(1) ? Clock::now() + left : Clock::time_point::max();
}

}  // namespace

GenerateCall::GenerateCall(OpenCalls& calls, grpc::CallbackServerContext& context,
                           WorkerPool& writers, Metrics& metrics)
    : ServerCall(calls, context, "Generate"),
      writers_(writers),
      metrics_(metrics),
      deadline_(DeadlineOf(context)) {}

absl::Status GenerateCall::CheckWanted() const {
  const MutexLock lock(mutex_);
  return client_gone_ || has_final_event_ ? ClientGoneError() : absl::OkStatus();
}

absl::StatusOr<bool> GenerateCall::Submit(Engine& engine, const TokenizedRequest& request,
                                          CompileEffort effort) {
  {
    const MutexLock lock(mutex_);
    engine_ = &engine;
  }
  const auto sink = [self = Share()](Event event) { self->Receive(std::move(event)); };
  ASSIGN_OR_RETURN(const std::optional<RequestId> id, engine.Submit(request, effort, sink));
  const MutexLock lock(mutex_);
  id_ = id;
  UpdateEngine();
  return id.has_value();
}

void GenerateCall::Receive(Event event) {
  const MutexLock lock(mutex_);
  if (!has_final_event_) Enqueue(std::move(event));
}

void GenerateCall::Fail(const absl::Status& why) {
  const MutexLock lock(mutex_);
  if (has_final_event_) return;
  failed_ = true;
  Enqueue({.end = why});
}

void GenerateCall::Suspend() {
  const MutexLock lock(mutex_);
  write_overdue_ = writing_.has_value();
  UpdateEngine();
}

void GenerateCall::Drop() {
  {
    const MutexLock lock(mutex_);
    // A client that reads the last message late still gets its OK.
    if (!writing_ || finish_ || client_gone_ || dropped_) return;
    dropped_ = failed_ = true;
    outbox_ = {};
    Enqueue({.end = SlowReaderError()});
  }
  RecordEnd(SlowReaderError());
}

void GenerateCall::Enqueue(Event event) {
  has_final_event_ = event.end.has_value();
  output_tokens_ += std::ssize(event.token_ids);
  outbox_.Push(std::move(event));
  UpdateEngine();
  if (!std::exchange(sending_, true)) writers_.Post([self = Share()] { self->SendNext(); });
}

void GenerateCall::UpdateEngine() {
  if (!id_) return;
  if (client_gone_ || failed_) return engine_->Cancel(*std::exchange(id_, std::nullopt));
  const bool suspend = write_overdue_ || outbox_.bytes() >= kMaxResponseBytes;
  if (std::exchange(suspended_, suspend) == suspend) return;
  if (suspend) {
    engine_->Suspend(*id_);
  } else {
    engine_->Resume(*id_);
  }
}

void GenerateCall::SendNext() {
  std::optional<Event> event;
  absl::Status error;
  {
    const MutexLock lock(mutex_);
    event = outbox_.Pop();
    while (client_gone_ && event && !event->end) event = outbox_.Pop();
    UpdateEngine();
    sending_ = event.has_value();
    if (!event) return;
    error = client_gone_ ? ClientGoneError() : event->end ? event->end->status() : absl::OkStatus();
    if (error.ok() && event->end) finish_ = **event->end;
  }
  return error.ok() ? Write(*event) : End(error);
}

void GenerateCall::Write(const Event& event) {
  v1::GenerateResponse message = ToMessage(event);
  if (event.end) {
    const MutexLock lock(mutex_);
    *message.mutable_finish() = ToMessage(**event.end, engine_->info().fingerprint);
  }
  response_ = Serialize(message);
  {
    const MutexLock lock(mutex_);
    writing_ = {Clock::now(), response_.Length()};
  }
  StartWrite(&response_);
}

void GenerateCall::OnWriteDone(bool ok) {
  response_.Clear();
  bool was_last = false;
  bool dropped = false;
  {
    const MutexLock lock(mutex_);
    writing_.reset();
    write_overdue_ = false;
    client_gone_ |= !ok;
    was_last = finish_.has_value();
    dropped = dropped_;
  }
  if (!was_last) return SendNext();
  End(dropped ? SlowReaderError() : ok ? absl::OkStatus() : ClientGoneError());
}

void GenerateCall::OnCancel() {
  const MutexLock lock(mutex_);
  client_gone_ = true;
  UpdateEngine();
}

void GenerateCall::End(const absl::Status& status) {
  RecordEnd(status);
  Finish(PrepareFinish(status));
}

void GenerateCall::RecordEnd(const absl::Status& status) {
  std::vector<LogField> details;
  {
    const MutexLock lock(mutex_);
    details = {{"output_tokens", output_tokens_}};
    if (finish_) {
      details.insert(details.end(),
                     {{"prompt_tokens", finish_->prompt_tokens},
                      {"cached_tokens", finish_->cached_tokens},
                      {"finish", FinishReasonName(finish_->reason)},
                      {"queue_ms", finish_->queue_time / milliseconds(1)},
                      {"first_token_ms", finish_->time_to_first_token / milliseconds(1)}});
    }
  }
  if (LogEnd(status, details)) metrics_.CountRequest(status.code());
}

absl::Status GenerateCall::ClientGoneError() const {
  return Clock::now() + kDeadlineSlack >= deadline_
             ? absl::DeadlineExceededError("the deadline has passed")
             : absl::CancelledError("the client has gone");
}

}  // namespace reprise
