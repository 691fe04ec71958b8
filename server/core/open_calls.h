// The calls that have begun and not ended, over every transport.
#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

#include "engine/base/mutex.h"
#include "server/core/call.h"
#include "server/core/reader_limits.h"

namespace reprise {

// Owns each call until its transport is done with it, and keeps the call's connection from counting
// as idle. Any thread may call any method.
class OpenCalls {
 public:
  void Add(std::shared_ptr<ServerCall> call);
  void Remove(const std::shared_ptr<ServerCall>& call);
  std::vector<std::shared_ptr<ServerCall>> All() const;

  // Suspends, drops or resets each call whose client has not read for too long.
  void EnforceReaderLimits(const ReaderLimits& limits, Clock::time_point now) const;

 private:
  mutable Mutex mutex_;
  std::unordered_set<std::shared_ptr<ServerCall>> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
