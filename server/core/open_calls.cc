#include "server/core/open_calls.h"

#include <algorithm>
#include <utility>

namespace reprise {

void OpenCalls::Add(std::shared_ptr<ServerCall> call) {
  call->origin().connections->BeginCall(call->origin().address);
  const MutexLock lock(mutex_);
  calls_.insert(std::move(call));
}

void OpenCalls::Remove(const std::shared_ptr<ServerCall>& call) {
  call->origin().connections->EndCall(call->origin().address);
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
