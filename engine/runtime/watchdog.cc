#include "engine/runtime/watchdog.h"

#include "engine/errors.h"

namespace reprise {

absl::Status Watchdog::Check() const {
  // The clock is read first. Otherwise a delay of this thread between the two reads could look like
  // a hang of the loop thread.
  const Clock::time_point now = Clock::now();
  if (now < deadline_.load()) return absl::OkStatus();
  return Error(ErrorReason::kEngineFault,
               "the engine hangs: a step has taken far longer than its size explains");
}

}  // namespace reprise
