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

// The client's, made fit for a trailer, or else a new one.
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

// From "ipv4:192.0.2.1:4000", or "ipv6:%5Bfe80::1%252%5D:4000" with its brackets and zone escaped,
// to the form that a ConnectionTable has.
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

absl::Status ServerCall::SlowReader() {
  return Error(ErrorReason::kSlowReader, "the client stopped reading, so the answer was dropped");
}

void ServerCall::AccountWhenClosed() {
  const std::lock_guard lock(mutex_);
  put_off_.emplace();
}

std::optional<ServerCall::Backlog> ServerCall::backlog() const {
  const std::lock_guard lock(mutex_);
  if (closed_ || !writing_) return std::nullopt;
  return Backlog{writing_->since, writing_->bytes + QueuedBytes()};
}

bool ServerCall::settled() const {
  const std::lock_guard lock(mutex_);
  return closed_ || dropped_;
}

void ServerCall::Reset() {
  Drop();
  std::unique_lock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  dropped_ = true;
  // gRPC may react within the cancel, so that is made without the lock, on a reference of our own.
  grpc_call* const call = context_.c_call();
  grpc_call_ref(call);
  lock.unlock();
  grpc_call_cancel_with_status(call, GRPC_STATUS_ABORTED, Cat(SlowReader().message()).c_str(),
                               nullptr);
  grpc_call_unref(call);
}

// An error's message is left out, because it may quote the request.
bool ServerCall::Report(const absl::Status& status, const std::vector<LogField>& details) {
  std::unique_lock lock(mutex_);
  if (put_off_) put_off_ = status;
  if (put_off_ || std::exchange(reported_, true)) return false;
  lock.unlock();
  std::vector<LogField> fields = {{"request_id", request_id_},
                                  {"peer", peer_},
                                  {"code", absl::StatusCodeToString(status.code())}};
  if (const auto reason = ReasonOf(status)) fields.push_back({"reason", Cat(NameOf(*reason))});
  fields.insert(fields.end(), details.begin(), details.end());
  fields.push_back({"total_ms", (Clock::now() - arrival_) / std::chrono::milliseconds(1)});
  LogRecord(method_, fields);
  return true;
}

grpc::Status ServerCall::Conclude(const absl::Status& status) {
  context_.AddTrailingMetadata(kRequestIdHeader, request_id_);
  return ToGrpc(status, context_);
}

void ServerCall::Close() {
  const std::shared_ptr<ServerCall> self = shared_from_this();
  calls_.Remove(self);
  std::unique_lock lock(mutex_);
  closed_ = true;
  const std::optional<absl::Status> status = std::exchange(put_off_, std::nullopt);
  lock.unlock();
  if (status) Account(context_.IsCancelled() ? absl::CancelledError() : *status);
}

void OpenCalls::Add(std::shared_ptr<ServerCall> call) {
  connections_.BeginCall(PlainPeer(call->peer()));
  const std::lock_guard lock(mutex_);
  calls_.insert(std::move(call));
}

void OpenCalls::Remove(const std::shared_ptr<ServerCall>& call) {
  connections_.EndCall(PlainPeer(call->peer()));
  const std::lock_guard lock(mutex_);
  calls_.erase(call);
}

std::vector<std::shared_ptr<ServerCall>> OpenCalls::All() const {
  const std::lock_guard lock(mutex_);
  return {calls_.begin(), calls_.end()};
}

void OpenCalls::ChaseReaders(const ReaderLimits& limits, Clock::time_point now) const {
  struct Laggard {
    Clock::duration wait;
    size_t bytes;
    std::shared_ptr<ServerCall> call;
  };
  std::vector<Laggard> laggards;
  for (const std::shared_ptr<ServerCall>& call : All()) {
    const std::optional<ServerCall::Backlog> backlog = call->backlog();
    if (backlog && now - backlog->since >= limits.pause_time()) {
      laggards.push_back({now - backlog->since, backlog->bytes, call});
    }
  }
  std::ranges::sort(laggards, {}, &Laggard::wait);
  size_t total = 0;
  for (const auto& [wait, bytes, call] : laggards) {
    total += bytes;
    if (wait >= limits.reset_time() || total > limits.backlog_bytes) {
      call->Reset();
    } else if (wait >= limits.timeout) {
      call->Drop();
    } else {
      call->Pause();
    }
  }
}

}  // namespace reprise
