// What every call to the inference service has in common, and the list of those that are open.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "absl/status/status.h"
#include "engine/request.h"
#include "server/base/log.h"
#include "server/core/connection_table.h"
#include "server/core/intake.h"

namespace grpc {
class CallbackServerContext;
class Status;
}  // namespace grpc

namespace reprise {

class OpenCalls;

// Any thread may call any public method, even after the call has ended.
class ServerCall : public PendingCall, public std::enable_shared_from_this<ServerCall> {
 public:
  // What the client has yet to read.
  struct Backlog {
    Clock::time_point since;  // When gRPC was given the oldest of it.
    size_t bytes = 0;
  };

  Clock::time_point arrival() const override { return arrival_; }
  // As gRPC writes it.
  const std::string& peer() const { return peer_; }

  // Puts off its line and its count until it is known whether the client had cancelled it.
  void AccountWhenClosed();

  std::optional<Backlog> backlog() const;
  // Whether a drain need not wait for it.
  bool settled() const;

  // Three steps for a client that does not read, each of which may be repeated.

  // Stops making results, until it reads again.
  virtual void Pause() {}
  // Frees all that gRPC has not been given, and puts SLOW_READER behind what it has.
  virtual void Drop() {}
  // Frees the rest. The client gets ABORTED, but trailers cannot overtake a message.
  void Reset();

 protected:
  ServerCall(OpenCalls& calls, grpc::CallbackServerContext& context, const char* method);

  static absl::Status SlowReader();

  // Logs and counts the call as having ended with `status`, unless that has been done.
  virtual void Account(const absl::Status& status) { Report(status); }
  // Writes the call's line in the log, the first time. Gives whether it did.
  bool Report(const absl::Status& status, const std::vector<LogField>& details = {});
  // Sets the trailers, and gives what to finish with.
  grpc::Status Conclude(const absl::Status& status);
  // For OnDone. It may destroy the call.
  void Close();

  // With mutex_.
  virtual size_t QueuedBytes() const { return 0; }

  const Clock::time_point arrival_ = Clock::now();
  mutable std::mutex mutex_;        // Guards the next five, and what a subclass says.
  std::optional<Backlog> writing_;  // The message that gRPC holds.
  bool dropped_ = false;

 private:
  bool closed_ = false;  // Or reset.
  bool reported_ = false;
  std::optional<absl::Status> put_off_;  // What to account for in Close.

  OpenCalls& calls_;
  grpc::CallbackServerContext& context_;  // Valid until Close.
  const char* method_;
  const std::string request_id_;
  const std::string peer_;
};

struct ReaderLimits {
  // How long a message may wait for its client before the call is dropped. The call is paused
  // after a tenth of this.
  Clock::duration timeout = std::chrono::seconds(60);
  // For all paused and dropped calls together. Past it, those that have waited longest are reset.
  size_t backlog_bytes = 256 << 20;

  Clock::duration pause_time() const { return timeout / 10; }
  Clock::duration reset_time() const { return 5 * timeout; }
};

// Owns each call until gRPC is done with it. Any thread may call any method.
class OpenCalls {
 public:
  // Tells `connections`, which must outlive this, which of them have calls.
  explicit OpenCalls(ConnectionTable& connections) : connections_(connections) {}

  void Add(std::shared_ptr<ServerCall> call);
  void Remove(const std::shared_ptr<ServerCall>& call);
  std::vector<std::shared_ptr<ServerCall>> All() const;

  // Takes the next step with each client that does not read.
  void ChaseReaders(const ReaderLimits& limits, Clock::time_point now) const;

 private:
  ConnectionTable& connections_;
  mutable std::mutex mutex_;
  std::unordered_set<std::shared_ptr<ServerCall>> calls_;  // Guarded by mutex_.
};

}  // namespace reprise
