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

// One Generate call. Whatever happens to it, one final event reaches the outbox, from the engine or
// from Fail, and the call is finished when that event comes out. The engine may keep it for longer
// than the server lasts, so it touches nothing outside itself after that event.
class Stream final : public ServerCall, public grpc::ServerWriteReactor<grpc::ByteBuffer> {
 public:
  Stream(OpenCalls& calls, grpc::CallbackServerContext& context, WorkerPool& writers,
         Metrics& metrics);

  Clock::time_point deadline() const { return deadline_; }

  // Compiles on the caller's thread. Gives false if the grammar needs more than `effort`. After a
  // refusal, call Fail.
  absl::StatusOr<bool> Submit(Engine& engine, const TokenizedRequest& request,
                              CompileEffort effort);

  absl::Status Wanted() const override;
  void Fail(const absl::Status& why) override;
  void Pause() override;
  void Drop() override;

 private:
  std::shared_ptr<Stream> Share() { return std::static_pointer_cast<Stream>(shared_from_this()); }

  void Receive(Event event);
  // These three need mutex_.
  void Enqueue(Event event);
  void SteerEngine();
  size_t QueuedBytes() const override { return outbox_.bytes(); }

  void Send();
  void Write(const Event& event);
  void End(const absl::Status& status);
  void Account(const absl::Status& status) override;
  absl::Status Abandonment() const;

  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override { Close(); }

  WorkerPool& writers_;
  Metrics& metrics_;
  const Clock::time_point deadline_;

  // Guarded by mutex_.
  Outbox outbox_;
  Engine* engine_ = nullptr;
  std::optional<RequestId> id_;  // While the engine may have to be told something.
  int64_t output_tokens_ = 0;
  std::optional<reprise::Finish> finish_;  // Once its message is on the way.
  bool has_end_ = false;                   // Whether the final event has come.
  bool failed_ = false;                    // Whether it came from the server.
  bool abandoned_ = false;
  bool paused_ = false;
  bool held_ = false;     // What the engine was last told.
  bool sending_ = false;  // Whether a Send or a write is under way.

  grpc::ByteBuffer response_;  // Belongs to whoever is sending.
};

}  // namespace reprise
