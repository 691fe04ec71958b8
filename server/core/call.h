// What every inference call has in common, whatever transport carries it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "engine/base/mutex.h"
#include "engine/request.h"
#include "server/base/log.h"
#include "server/core/connection_table.h"
#include "server/core/intake.h"

namespace reprise {

class OpenCalls;

inline constexpr size_t kMaxRequestBytes = 8 << 20;
inline constexpr char kRequestIdHeader[] = "x-request-id";
inline constexpr char kKeyHeader[] = "authorization";
inline constexpr char kReasonHeader[] = "reprise-reason";  // Has an error's ErrorReason.

// 16 random hexadecimal digits.
std::string NewRandomId();
// The client's request id, shortened and made printable so that it can be sent back in a header. If
// `header` is empty, a random id.
std::string RequestIdFrom(std::string_view header);

// Where a call came from.
struct CallOrigin {
  const char* method;  // Begins the call's line in the log.
  std::string request_id;
  std::string peer;  // As the log shows it.
  // The table of the port that the call came to, and the peer as that table writes it.
  ConnectionTable* connections;
  std::string address;
};

// One call: its line in the log, and what its client has not read yet. A transport derives from
// UnaryCall or GenerateCall. Any thread may call any public method, even after the call has ended.
class ServerCall : public PendingCall, public std::enable_shared_from_this<ServerCall> {
 public:
  // Responses that the client has not read yet.
  struct Backlog {
    Clock::time_point since;  // When the oldest was handed to the transport.
    size_t bytes = 0;
  };

  Clock::time_point arrival() const override { return arrival_; }
  const CallOrigin& origin() const { return origin_; }

  // Delays logging and counting the call until Close, for a transport that learns only then whether
  // the client cancelled.
  void DeferRecordingUntilClosed();

  // Nullopt unless a message is waiting for the client.
  std::optional<Backlog> backlog() const;
  // Whether the call has ended or been dropped, so that a drain need not wait for it.
  bool settled() const;

  // The three measures that ReaderLimits takes against a client that does not read. Each may be
  // called repeatedly.

  // Stops generating results until the client reads again.
  virtual void Suspend() {}
  // Frees the queued results, and queues SLOW_READER behind the message that the transport holds.
  virtual void Drop() {}
  // Also frees the message that the transport holds. The client learns no reason, because nothing
  // can overtake that message.
  void Reset();

 protected:
  ServerCall(OpenCalls& calls, CallOrigin origin) : calls_(calls), origin_(std::move(origin)) {}

  static absl::Status SlowReaderError();

  // The transport breaks the call off, and then calls Close. It may be called on any thread, at
  // most once, and perhaps while or after Close runs.
  virtual void Abort() = 0;

  // The transport calls this as it takes a message that waits for the client to read.
  void NoteWrite(size_t bytes);
  // The transport calls this once, when it is done with the call. It may destroy the call.
  void Close(bool client_cancelled = false);

  // Logs and counts the call as having ended with `status`. Only the first status is recorded.
  virtual void RecordEnd(const absl::Status& status) { LogEnd(status); }
  // Writes the call's line in the log, unless the line has been written or is deferred. Returns
  // whether it wrote the line.
  bool LogEnd(const absl::Status& status, const std::vector<LogField>& details = {});

  // The size of the results that wait behind the message that the transport holds.
  virtual size_t QueuedBytes() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return 0; }

  mutable Mutex mutex_;
  std::optional<Backlog> writing_ ABSL_GUARDED_BY(mutex_);  // Set by NoteWrite.
  bool dropped_ ABSL_GUARDED_BY(mutex_) = false;

 private:
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;  // Set by Close and by Reset.
  bool logged_ ABSL_GUARDED_BY(mutex_) = false;
  // Set while recording is deferred: the status that Close will record.
  std::optional<absl::Status> deferred_status_ ABSL_GUARDED_BY(mutex_);

  OpenCalls& calls_;
  const CallOrigin origin_;
  const Clock::time_point arrival_ = Clock::now();
};

}  // namespace reprise
