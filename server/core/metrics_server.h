// Serves the metrics over HTTP. One thread waits on all connections at once, so a client that is
// idle or slow delays no scrape.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/base/address.h"

namespace reprise {

class MetricsServer {
 public:
  // Returns the body of /metrics.
  using PageSource = std::function<std::string()>;

  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const Address& address,
                                                              PageSource page);
  ~MetricsServer();

  // Has the actual port, even if Start was given port 0.
  const Address& address() const;

 private:
  struct Impl;
  explicit MetricsServer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace reprise
