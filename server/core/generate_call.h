// One call that generates or embeds: it passes the engine's events to a transport, with
// backpressure.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "engine/engine.h"
#include "server/core/call.h"
#include "server/core/metrics.h"
#include "server/core/outbox.h"

namespace reprise {

// Whatever happens to the call, exactly one final event reaches the outbox, from the engine or from
// Fail. The call ends when that event leaves the outbox. The engine may keep this object alive for
// longer than the server, so after the final event it touches nothing outside itself.
class GenerateCall : public ServerCall {
 public:
  Clock::time_point deadline() const { return deadline_; }

  // Compiles the request's grammar on the caller's thread, and submits the request to the engine.
  // Returns false if the grammar needs more than `effort`. After an error, the caller must call
  // Fail.
  absl::StatusOr<bool> Submit(Engine& engine, std::span<const TokenizedRequest> prompts,
                              CompileEffort effort);

  absl::Status CheckWanted() const final;
  void Fail(const absl::Status& why) final;
  void Suspend() final;
  void Drop() final;

 protected:
  GenerateCall(OpenCalls& calls, CallOrigin origin, Metrics& metrics,
               Clock::time_point deadline = Clock::time_point::max());

  // What a transport provides.

  // Runs `job` soon, on one of the transport's threads. It is called on the engine's thread and
  // under the call's lock, so it must neither wait nor run `job` itself.
  virtual void Schedule(std::function<void()> job) = 0;
  // Sends results, and calls OnWritten later. One write is under way at a time.
  virtual void Write(Event event) = 0;
  // Sends the call's status, after the last write, and then calls Close.
  virtual void SendStatus(const absl::Status& status) = 0;

  // What a transport reports.

  void OnWritten(bool ok);
  // In place of OnWritten, if the transport cannot take the results. The call ends with `why`, even
  // if the engine has finished it.
  void OnWriteRefused(const absl::Status& why);
  void OnClientGone();

 private:
  // The sums over the call's finished answers, for the log.
  struct Totals {
    int answers = 0;
    int64_t prompt_tokens = 0;
    int64_t cached_tokens = 0;
    reprise::Finish first;  // Of the answer that ended first.
  };

  std::shared_ptr<GenerateCall> Share() {
    return std::static_pointer_cast<GenerateCall>(shared_from_this());
  }

  // The engine's event sink.
  void Receive(Event event);
  void Enqueue(Event event) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Cancels, suspends or resumes the request, to match the call's state. It runs under the lock so
  // that the engine gets these commands in order.
  void UpdateEngine() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t QueuedBytes() const override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return outbox_.bytes();
  }

  // Starts the next write or finishes the call. If the outbox is empty, the next Enqueue calls it.
  void SendNext();
  void End(const absl::Status& status);
  void RecordEnd(const absl::Status& status) override;
  // The status of a call whose client has gone: DEADLINE_EXCEEDED or CANCELLED.
  absl::Status ClientGoneError() const;

  Metrics& metrics_;
  const Clock::time_point deadline_;

  Outbox outbox_ ABSL_GUARDED_BY(mutex_);
  Engine* engine_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // Set from the request's submission until it is cancelled.
  std::optional<RequestId> id_ ABSL_GUARDED_BY(mutex_);
  int64_t output_tokens_ ABSL_GUARDED_BY(mutex_) = 0;
  Totals totals_ ABSL_GUARDED_BY(mutex_);
  // The last message of a successful call is being written, or has been.
  bool writing_last_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_final_event_ ABSL_GUARDED_BY(mutex_) = false;
  // The final event came from Fail or Drop, and not from the engine.
  bool failed_ ABSL_GUARDED_BY(mutex_) = false;
  // The client cancelled, its deadline passed, or a write failed.
  bool client_gone_ ABSL_GUARDED_BY(mutex_) = false;
  // The current write has waited for ReaderLimits::suspend_time.
  bool write_overdue_ ABSL_GUARDED_BY(mutex_) = false;
  bool suspended_ ABSL_GUARDED_BY(mutex_) = false;  // What the engine was last told.
  bool sending_ ABSL_GUARDED_BY(mutex_) = false;    // A SendNext or a write is under way.
};

}  // namespace reprise
