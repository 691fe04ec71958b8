#include "server/hub/backoff.h"

#include <algorithm>
#include <thread>

#include "engine/base/status.h"
#include "server/base/log.h"

namespace reprise {

absl::Status Backoff::Wait(const absl::Status& failure, std::chrono::seconds retry_after) {
  constexpr int kDoublings = 3;
  const std::chrono::seconds wait =
      std::max(retry_after, std::chrono::seconds(1 << std::min(retries_, kDoublings)));
  if (retries_ >= options_.retries || wait > kLongestTotalWait - waited_) {
    return absl::UnavailableError(
        Cat(failure.message(), "; try again ",
            retry_after.count() > 0 ? Cat("in ", retry_after.count(), " s") : "later"));
  }
  ++retries_;
  waited_ += wait;
  LogWarning(Cat(failure.message(), "; retry ", retries_, " of ", options_.retries, " in ",
                 wait.count(), " s"));
  if (options_.wait) {
    options_.wait(wait);
  } else {
    std::this_thread::sleep_for(wait);
  }
  return absl::OkStatus();
}

void Backoff::Reset() {
  retries_ = 0;
  waited_ = {};
}

}  // namespace reprise
