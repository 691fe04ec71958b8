// One streaming Generate call: it passes the engine's events to the client, with backpressure.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <memory>
#include <optional>

#include "engine/engine.h"
#include "server/core/metrics.h"
#include "server/core/outbox.h"
#include "server/core/worker_pool.h"
#include "server/grpc/call.h"

namespace reprise {

// Whatever happens to the call, exactly one final event reaches the outbox, from the engine or from
// Fail. The call finishes when that event leaves the outbox. The engine may keep this object alive
// for longer than the server, so after the final event it touches nothing outside itself.
class GenerateCall final : public ServerCall, public grpc::ServerWriteReactor<grpc::ByteBuffer> {
 public:
  GenerateCall(OpenCalls& calls, grpc::CallbackServerContext& context, WorkerPool& writers,
               Metrics& metrics);

  Clock::time_point deadline() const { return deadline_; }

  // Compiles the request's grammar on the caller's thread, and submits the request to the engine.
  // Returns false if the grammar needs more than `effort`. After an error, the caller must call
  // Fail.
  absl::StatusOr<bool> Submit(Engine& engine, const TokenizedRequest& request,
                              CompileEffort effort);

  absl::Status CheckWanted() const override;
  void Fail(const absl::Status& why) override;
  void Suspend() override;
  void Drop() override;

 private:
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
  void Write(const Event& event);
  void End(const absl::Status& status);
  void RecordEnd(const absl::Status& status) override;
  // The status of a call whose client has gone: DEADLINE_EXCEEDED or CANCELLED.
  absl::Status ClientGoneError() const;

  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override { Close(); }

  WorkerPool& writers_;
  Metrics& metrics_;
  const Clock::time_point deadline_;

  Outbox outbox_ ABSL_GUARDED_BY(mutex_);
  Engine* engine_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // Set from the request's submission until it is cancelled.
  std::optional<RequestId> id_ ABSL_GUARDED_BY(mutex_);
  int64_t output_tokens_ ABSL_GUARDED_BY(mutex_) = 0;
  // Set once the last message of a successful answer is being written.
  std::optional<reprise::Finish> finish_ ABSL_GUARDED_BY(mutex_);
  bool has_final_event_ ABSL_GUARDED_BY(mutex_) = false;
  // The final event came from Fail or Drop, and not from the engine.
  bool failed_ ABSL_GUARDED_BY(mutex_) = false;
  // The client cancelled, its deadline passed, or a write failed.
  bool client_gone_ ABSL_GUARDED_BY(mutex_) = false;
  // The current write has waited for ReaderLimits::suspend_time.
  bool write_overdue_ ABSL_GUARDED_BY(mutex_) = false;
  bool suspended_ ABSL_GUARDED_BY(mutex_) = false;  // What the engine was last told.
  bool sending_ ABSL_GUARDED_BY(mutex_) = false;    // A SendNext or a write is under way.

  // The message that gRPC is writing. It needs no lock, because one write is under way at a time.
  grpc::ByteBuffer response_;
};

}  // namespace reprise
