// The HOST:PORT on which a server listens.
#pragma once

#include <string>
#include <string_view>

#include "engine/base/status.h"

namespace reprise {

struct Address {
  std::string host;  // An IPv6 address has its brackets.
  int port = 0;      // 0 lets the system choose a free port.

  std::string ToString() const { return Cat(host, ":", port); }
  // The host as getaddrinfo takes it: an IPv6 address without its brackets.
  std::string BareHost() const {
    return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  }
  // Whether every address that the host resolves to is loopback.
  bool IsLoopbackOnly() const;
};

// The error for a failed bind. `flag` is the flag that sets the address.
inline absl::Status CannotListen(const Address& address, std::string_view flag) {
  return absl::UnavailableError(Cat("cannot listen on ", address.ToString(),
                                    ": the port is taken or reserved, or the host ",
                                    "is not this machine; choose another with ", flag));
}

}  // namespace reprise
