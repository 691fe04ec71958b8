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
  // Gives the text of /metrics.
  using PageSource = std::function<std::string()>;

  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const Address& address,
                                                              PageSource page);
  ~MetricsServer();

  // With the port that was taken.
  const Address& address() const;

 private:
  struct Parts;
  explicit MetricsServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace reprise
