// The HTTP server's limits on time and memory. No flag sets them.
#pragma once

#include <chrono>
#include <cstddef>

#include "engine/request.h"

namespace reprise {

struct HttpLimits {
  // For a connection to bring its next request's headers. Load balancers commonly reuse one for 60
  // s.
  Clock::duration idle_time = std::chrono::seconds(75);
  Clock::duration body_time = std::chrono::seconds(60);
  // A stream that has started is silent for at most twice this long.
  Clock::duration keep_alive_interval = std::chrono::seconds(5);
  // What one call may gather for the end of its response.
  size_t response_bytes = 64 << 20;
  // For all bodies that are arriving, and the parts of requests that responses will repeat.
  size_t all_request_bytes = 512 << 20;
  // For all output that calls have gathered. New requests cannot use it up.
  size_t all_output_bytes = size_t{1} << 30;
};

}  // namespace reprise
