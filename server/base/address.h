#pragma once

#include <string>
#include <string_view>

#include "engine/base/status.h"

namespace reprise {

// Where to listen.
struct Address {
  std::string host;  // An IPv6 address has its brackets.
  int port = 0;      // 0 takes any free one.

  std::string ToString() const { return Cat(host, ":", port); }
  // As a resolver takes it: an IPv6 address has no brackets.
  std::string BareHost() const {
    return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  }
  // Whether every address that the host resolves to is loopback.
  bool IsLoopbackOnly() const;
};

inline absl::Status CannotListen(const Address& address, std::string_view flag) {
  return absl::UnavailableError(Cat("cannot listen on ", address.ToString(),
                                    ": the port is taken or reserved, or the host ",
                                    "is not this machine; choose another with ", flag));
}

}  // namespace reprise
