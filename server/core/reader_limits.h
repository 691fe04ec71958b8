// Backpressure: the limits on a client that does not read its responses.
#pragma once

#include <chrono>
#include <cstddef>

#include "engine/request.h"

namespace reprise {

// The longer a message waits for its client, the more the call loses:
//   suspend_time()  The engine stops generating for the call until the client reads again.
//   timeout         The call is dropped: its queued results are freed, and SLOW_READER ends it.
//   reset_time()    The call is reset, which also frees the message that the transport holds.
struct ReaderLimits {
  Clock::duration timeout = std::chrono::seconds(60);
  // The unread bytes of all suspended and dropped calls together. Above this limit, the calls that
  // have waited longest are reset.
  size_t backlog_bytes = 256 << 20;

  Clock::duration suspend_time() const { return timeout / 10; }
  Clock::duration reset_time() const { return 5 * timeout; }
};

}  // namespace reprise
