#include "server/grpc/call.h"

#include <grpc/grpc.h>

#include <algorithm>
#include <functional>
#include <random>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "server/grpc/status.h"

namespace reprise {
namespace {

constexpr char kRequestIdHeader[] = "x-request-id";
constexpr size_t kMaxRequestIdBytes = 128;

// The client's request id, shortened and made printable so that it can be a trailer. If the client
// sent none, a random id.
std::string RequestIdOf(const grpc::CallbackServerContext& context) {
  std::string id(HeaderOf(context, kRequestIdHeader).substr(0, kMaxRequestIdBytes));
  std::ranges::replace_if(id, std::not_fn(absl::ascii_isprint), '?');
  absl::StripAsciiWhitespace(&id);
  if (!id.empty()) return id;
  thread_local std::mt19937_64 random = [] {
    std::random_device entropy;
    std::seed_seq seed = {entropy(), entropy(), entropy(), entropy()};
    return std::mt19937_64(seed);
  }();
  return absl::StrFormat("%016x", random());
}

// Converts gRPC's name for a peer to ConnectionTable's. gRPC writes "ipv4:192.0.2.1:4000", or
// "ipv6:%5Bfe80::1%252%5D:4000" with the brackets and the zone escaped.
std::string PlainPeer(const std::string& uri) {
  const size_t escape = uri.find("%5B");
  if (escape == uri.npos) return uri.substr(uri.find(':') + 1);
  const size_t host = escape + 3;
  return Cat("[", uri.substr(host, uri.find('%', host) - host), "]", uri.substr(uri.rfind(':')));
}

}  // namespace

ServerCall::ServerCall(OpenCalls& calls, grpc::CallbackServerContext& context, const char* method)
    : calls_(calls),
      context_(context),
      method_(method),
      request_id_(RequestIdOf(context)),
      peer_(context.peer()) {}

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
  grpc_call* call = nullptr;
  {
    const MutexLock lock(mutex_);
    if (std::exchange(closed_, true)) return;
    dropped_ = true;
    call = context_.c_call();
    grpc_call_ref(call);
  }
  // gRPC may run the call's callbacks inside the cancel, so the lock must not be held. The
  // reference keeps the call alive meanwhile.
  grpc_call_cancel_with_status(call, GRPC_STATUS_ABORTED, Cat(SlowReaderError().message()).c_str(),
                               nullptr);
  grpc_call_unref(call);
}

// An error's message is left out, because it may quote the request.
bool ServerCall::LogEnd(const absl::Status& status, const std::vector<LogField>& details) {
  {
    const MutexLock lock(mutex_);
    if (deferred_status_) deferred_status_ = status;
    if (deferred_status_ || std::exchange(logged_, true)) return false;
  }
  std::vector<LogField> fields = {{"request_id", request_id_},
                                  {"peer", peer_},
                                  {"code", absl::StatusCodeToString(status.code())}};
  if (const auto reason = ReasonOf(status)) fields.push_back({"reason", Cat(NameOf(*reason))});
  fields.insert(fields.end(), details.begin(), details.end());
  fields.push_back({"total_ms", (Clock::now() - arrival_) / std::chrono::milliseconds(1)});
  LogRecord(method_, fields);
  return true;
}

grpc::Status ServerCall::PrepareFinish(const absl::Status& status) {
  context_.AddTrailingMetadata(kRequestIdHeader, request_id_);
  return ToGrpc(status, context_);
}

void ServerCall::Close() {
  const std::shared_ptr<ServerCall> self = shared_from_this();
  calls_.Remove(self);
  std::optional<absl::Status> status;
  {
    const MutexLock lock(mutex_);
    closed_ = true;
    status = std::exchange(deferred_status_, std::nullopt);
  }
  if (status) RecordEnd(context_.IsCancelled() ? absl::CancelledError() : *status);
}

void OpenCalls::Add(std::shared_ptr<ServerCall> call) {
  connections_.BeginCall(PlainPeer(call->peer()));
  const MutexLock lock(mutex_);
  calls_.insert(std::move(call));
}

void OpenCalls::Remove(const std::shared_ptr<ServerCall>& call) {
  connections_.EndCall(PlainPeer(call->peer()));
  const MutexLock lock(mutex_);
  calls_.erase(call);
}

std::vector<std::shared_ptr<ServerCall>> OpenCalls::All() const {
  const MutexLock lock(mutex_);
  return {calls_.begin(), calls_.end()};
}

void OpenCalls::EnforceReaderLimits(const ReaderLimits& limits, Clock::time_point now) const {
  struct SlowCall {
    Clock::duration wait;
    size_t bytes;
    std::shared_ptr<ServerCall> call;
  };
  std::vector<SlowCall> slow_calls;
  for (const std::shared_ptr<ServerCall>& call : All()) {
    const std::optional<ServerCall::Backlog> backlog = call->backlog();
    if (backlog && now - backlog->since >= limits.suspend_time()) {
      slow_calls.push_back({now - backlog->since, backlog->bytes, call});
    }
  }
  std::ranges::sort(slow_calls, {}, &SlowCall::wait);
  size_t total = 0;
  for (const auto& [wait, bytes, call] : slow_calls) {
    total += bytes;
    if (wait >= limits.reset_time() || total > limits.backlog_bytes) {
      call->Reset();
    } else if (wait >= limits.timeout) {
      call->Drop();
    } else {
      call->Suspend();
    }
  }
}

}  // namespace reprise
