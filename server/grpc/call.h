// What every call to the inference service has in common, and the list of those that are open.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "absl/status/status.h"
#include "engine/base/mutex.h"
#include "engine/request.h"
#include "server/base/log.h"
#include "server/core/connection_table.h"
#include "server/core/intake.h"
#include "server/core/reader_limits.h"

namespace grpc {
class CallbackServerContext;
class Status;
}  // namespace grpc

namespace reprise {

class OpenCalls;

// One gRPC call: its request id, its line in the log, and what its client has not read yet. Any
// thread may call any public method, even after the call has ended.
class ServerCall : public PendingCall, public std::enable_shared_from_this<ServerCall> {
 public:
  // Responses that the client has not read yet.
  struct Backlog {
    Clock::time_point since;  // When the oldest was handed to gRPC.
    size_t bytes = 0;
  };

  Clock::time_point arrival() const override { return arrival_; }
  // The client's address in gRPC's form, such as "ipv4:192.0.2.1:4000".
  const std::string& peer() const { return peer_; }

  // Delays logging and counting the call until Close, when gRPC knows if the client cancelled it.
  void DeferRecordingUntilClosed();

  // Nullopt unless a message is waiting for the client.
  std::optional<Backlog> backlog() const;
  // Whether the call has ended or been dropped, so that a drain need not wait for it.
  bool settled() const;

  // The three measures that ReaderLimits takes against a client that does not read. Each may be
  // called repeatedly.

  // Stops generating results until the client reads again.
  virtual void Suspend() {}
  // Frees the queued results, and queues SLOW_READER behind the message that gRPC holds.
  virtual void Drop() {}
  // Also frees the message that gRPC holds. The client gets ABORTED without the reason's trailer,
  // because trailers cannot overtake a message.
  void Reset();

 protected:
  ServerCall(OpenCalls& calls, grpc::CallbackServerContext& context, const char* method);

  static absl::Status SlowReaderError();

  // Logs and counts the call as having ended with `status`. Only the first status is recorded.
  virtual void RecordEnd(const absl::Status& status) { LogEnd(status); }
  // Writes the call's line in the log, unless the line has been written or is deferred. Returns
  // whether it wrote the line.
  bool LogEnd(const absl::Status& status, const std::vector<LogField>& details = {});
  // Sets the trailers for `status`, and returns the status to pass to gRPC's Finish.
  grpc::Status PrepareFinish(const absl::Status& status);
  // A subclass calls this from OnDone. It may destroy the call.
  void Close();

  // The size of the results that wait behind the message that gRPC holds.
  virtual size_t QueuedBytes() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return 0; }

  const Clock::time_point arrival_ = Clock::now();
  mutable Mutex mutex_;
  std::optional<Backlog> writing_ ABSL_GUARDED_BY(mutex_);  // The message that gRPC holds.
  bool dropped_ ABSL_GUARDED_BY(mutex_) = false;

 private:
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;  // Set by Close and by Reset.
  bool logged_ ABSL_GUARDED_BY(mutex_) = false;
  // Set while recording is deferred: the status that Close will record.
  std::optional<absl::Status> deferred_status_ ABSL_GUARDED_BY(mutex_);

  OpenCalls& calls_;
  grpc::CallbackServerContext& context_;  // Valid until Close.
  const char* method_;
  const std::string request_id_;
  const std::string peer_;
};

// Owns each call until gRPC is done with it. Any thread may call any method.
class OpenCalls {
 public:
  // Keeps `connections` informed of which peers have calls. The table must outlive this object.
  explicit OpenCalls(ConnectionTable& connections) : connections_(connections) {}

  void Add(std::shared_ptr<ServerCall> call);
  void Remove(const std::shared_ptr<ServerCall>& call);
  std::vector<std::shared_ptr<ServerCall>> All() const;

  // Suspends, drops or resets each call whose client has not read for too long.
  void EnforceReaderLimits(const ReaderLimits& limits, Clock::time_point now) const;

 private:
  ConnectionTable& connections_;
  mutable Mutex mutex_;
  std::unordered_set<std::shared_ptr<ServerCall>> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
