// Accepts the connections to one port, and hands them to a transport. gRPC's own listener has no
// bound on connections, and never accepts again once the process has run out of descriptors.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/base/address.h"
#include "server/core/connection_table.h"

namespace reprise {

struct ListenerOptions {
  Address address;
  const char* flag = "";  // The flag that sets the address, for error messages.
  size_t max_connections = 0;
  bool wildcard_takes_ipv6 = false;  // Whether 0.0.0.0 also accepts IPv6, as [::] does.
};

class Listener {
 public:
  // Takes ownership of a connected socket, which is non-blocking and has TCP_NODELAY set. `peer`
  // is written as in ConnectionTable.
  using Handler = std::function<void(int socket, const std::string& peer)>;

  // Listens on every address that the host resolves to. Connections wait until Start.
  static absl::StatusOr<std::unique_ptr<Listener>> Bind(const ListenerOptions& options);
  ~Listener() { Stop(); }

  // Starts a thread that accepts connections and calls `handler` for each.
  void Start(Handler handler);
  // Closes the port, and leaves accepted connections open. The handler is not called after Stop
  // returns.
  void Stop();

  // Has the actual port, even if the options asked for port 0.
  const Address& address() const { return address_; }
  ConnectionTable& connections() { return connections_; }

 private:
  explicit Listener(const ListenerOptions& options)
      : address_(options.address), connections_(options.max_connections) {}

  void AcceptUntilStopped(const std::stop_token& stop, const Handler& handler);
  void Accept(int listening, const Handler& handler);
  // Logs at most one warning a minute.
  void Warn(const std::string& message);

  Address address_;
  ConnectionTable connections_;
  std::vector<int> sockets_;
  std::optional<std::chrono::steady_clock::time_point> last_warning_;
  std::jthread thread_;
};

}  // namespace reprise
