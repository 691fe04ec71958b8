#include "server/core/generate_call.h"

#include <chrono>
#include <utility>

#include "engine/base/status.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;

// A client cancels at its own deadline, which passes a little before the server's copy does. A
// cancel this close to the deadline counts as DEADLINE_EXCEEDED.
constexpr milliseconds kDeadlineSlack{50};

}  // namespace

GenerateCall::GenerateCall(OpenCalls& calls, CallOrigin origin, Metrics& metrics,
                           Clock::time_point deadline)
    : ServerCall(calls, std::move(origin)), metrics_(metrics), deadline_(deadline) {}

absl::Status GenerateCall::CheckWanted() const {
  const MutexLock lock(mutex_);
  return client_gone_ || has_final_event_ ? ClientGoneError() : absl::OkStatus();
}

absl::StatusOr<bool> GenerateCall::Submit(Engine& engine, std::span<const TokenizedRequest> prompts,
                                          CompileEffort effort) {
  {
    const MutexLock lock(mutex_);
    engine_ = &engine;
  }
  const auto sink = [self = Share()](Event event) { self->Receive(std::move(event)); };
  ASSIGN_OR_RETURN(const std::optional<RequestId> id, engine.Submit(prompts, effort, sink));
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
    if (!writing_ || writing_last_ || client_gone_ || dropped_) return;
    dropped_ = failed_ = true;
    outbox_ = {};
    Enqueue({.end = SlowReaderError()});
  }
  RecordEnd(SlowReaderError());
}

void GenerateCall::Enqueue(Event event) {
  has_final_event_ = event.is_final();
  output_tokens_ += std::ssize(event.token_ids);
  outbox_.Push(std::move(event));
  UpdateEngine();
  if (!std::exchange(sending_, true)) Schedule([self = Share()] { self->SendNext(); });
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
    while (client_gone_ && event && !event->is_final()) event = outbox_.Pop();
    UpdateEngine();
    sending_ = event.has_value();
    if (!event) return;
    error = client_gone_ ? ClientGoneError() : event->end ? event->end->status() : absl::OkStatus();
    if (error.ok() && event->end) {
      const reprise::Finish& finish = **event->end;
      if (totals_.answers++ == 0) totals_.first = finish;
      totals_.prompt_tokens += finish.prompt_tokens;
      totals_.cached_tokens += finish.cached_tokens;
      writing_last_ = event->is_final();
    }
  }
  return error.ok() ? Write(*std::move(event)) : End(error);
}

void GenerateCall::OnWritten(bool ok) {
  bool was_last = false;
  bool dropped = false;
  {
    const MutexLock lock(mutex_);
    writing_.reset();
    write_overdue_ = false;
    client_gone_ |= !ok;
    was_last = writing_last_;
    dropped = dropped_;
  }
  if (!was_last) return SendNext();
  End(dropped ? SlowReaderError() : ok ? absl::OkStatus() : ClientGoneError());
}

void GenerateCall::OnWriteRefused(const absl::Status& why) {
  {
    const MutexLock lock(mutex_);
    writing_last_ = false;
    failed_ = true;
    outbox_ = {};
    Enqueue({.end = why});
  }
  SendNext();
}

void GenerateCall::OnClientGone() {
  const MutexLock lock(mutex_);
  client_gone_ = true;
  UpdateEngine();
}

void GenerateCall::End(const absl::Status& status) {
  RecordEnd(status);
  SendStatus(status);
}

void GenerateCall::RecordEnd(const absl::Status& status) {
  std::vector<LogField> details;
  {
    const MutexLock lock(mutex_);
    details = {{"output_tokens", output_tokens_}};
    if (writing_last_) {
      details.insert(details.end(),
                     {{"prompt_tokens", totals_.prompt_tokens},
                      {"cached_tokens", totals_.cached_tokens},
                      {"finish", FinishReasonName(totals_.first.reason)},
                      {"queue_ms", totals_.first.queue_time / milliseconds(1)},
                      {"first_token_ms", totals_.first.time_to_first_token / milliseconds(1)}});
      if (totals_.answers > 1) details.insert(details.end(), {{"answers", totals_.answers}});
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
