#include "server/core/call.h"

#include <algorithm>
#include <functional>
#include <random>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "engine/errors.h"
#include "server/core/open_calls.h"

namespace reprise {
namespace {

// The name of an unknown field is the client's own text. So the log gets only what looks like a
// path, such as "tools[1].name".
bool IsPlainPath(const std::string& field) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '[' || c == ']';
  };
  return !field.empty() && field.size() <= 60 && std::ranges::all_of(field, is_plain);
}

}  // namespace

std::string NewRandomId() {
  thread_local std::mt19937_64 random = [] {
    std::random_device entropy;
    std::seed_seq seed = {entropy(), entropy(), entropy(), entropy()};
    return std::mt19937_64(seed);
  }();
  return absl::StrFormat("%016x", random());
}

std::string RequestIdFrom(std::string_view header) {
  constexpr size_t kMaxBytes = 128;
  std::string id(header.substr(0, kMaxBytes));
  std::ranges::replace_if(id, std::not_fn(absl::ascii_isprint), '?');
  absl::StripAsciiWhitespace(&id);
  return id.empty() ? NewRandomId() : id;
}

absl::Status ServerCall::SlowReaderError() {
  return Error(ErrorReason::kSlowReader, "the client stopped reading, so the answer was dropped");
}

void ServerCall::DeferRecordingUntilClosed() {
  const MutexLock lock(mutex_);
  deferred_status_.emplace();
}

std::optional<ServerCall::Backlog> ServerCall::backlog() const {
  const MutexLock lock(mutex_);
  if (closed_ || !writing_) return std::nullopt;
  return Backlog{writing_->since, writing_->bytes + QueuedBytes()};
}

bool ServerCall::settled() const {
  const MutexLock lock(mutex_);
  return closed_ || dropped_;
}

void ServerCall::Reset() {
  Drop();
  {
    const MutexLock lock(mutex_);
    if (std::exchange(closed_, true)) return;
    dropped_ = true;
  }
  Abort();
}

void ServerCall::NoteWrite(size_t bytes) {
  const MutexLock lock(mutex_);
  writing_ = {Clock::now(), bytes};
}

// An error's message is left out, because it may quote the request.
bool ServerCall::LogEnd(const absl::Status& status, const std::vector<LogField>& details) {
  {
    const MutexLock lock(mutex_);
    if (deferred_status_) deferred_status_ = status;
    if (deferred_status_ || std::exchange(logged_, true)) return false;
  }
  std::vector<LogField> fields = {{"request_id", origin_.request_id},
                                  {"peer", origin_.peer},
                                  {"code", absl::StatusCodeToString(status.code())}};
  if (const auto reason = ReasonOf(status)) fields.push_back({"reason", Cat(NameOf(*reason))});
  if (const std::string field = FieldOf(status); IsPlainPath(field)) {
    fields.push_back({"field", field});
  }
  fields.insert(fields.end(), details.begin(), details.end());
  fields.push_back({"total_ms", (Clock::now() - arrival_) / std::chrono::milliseconds(1)});
  LogRecord(origin_.method, fields);
  return true;
}

void ServerCall::Close(bool client_cancelled) {
  const std::shared_ptr<ServerCall> self = shared_from_this();
  calls_.Remove(self);
  std::optional<absl::Status> status;
  {
    const MutexLock lock(mutex_);
    closed_ = true;
    status = std::exchange(deferred_status_, std::nullopt);
  }
  if (status) RecordEnd(client_cancelled ? absl::CancelledError() : *status);
}

}  // namespace reprise
