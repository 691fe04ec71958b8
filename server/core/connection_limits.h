// How the server's ports share the process's descriptors.
#pragma once

#include <algorithm>
#include <cstddef>

#include "server/base/process_setup.h"

namespace reprise {

// The most connections to each port.
struct ConnectionLimits {
  size_t grpc = 0;
  size_t http = 0;
  size_t metrics = 0;
};

inline ConnectionLimits LimitsOnConnections() {
  constexpr size_t kMaxForApi = 8192;  // Twice what the proxy in deploy/ may open.
  constexpr size_t kMaxForMetrics = 256;
  const size_t descriptors = DescriptorLimit();
  const size_t for_both_apis = descriptors / 8 * 7;
  const size_t grpc = std::min(descriptors / 4 * 3, kMaxForApi);
  return {.grpc = grpc,
          .http = std::min(std::max(for_both_apis, grpc + 1) - grpc, kMaxForApi),
          .metrics = std::min(descriptors / 16, kMaxForMetrics)};
}

}  // namespace reprise
