#include "server/base/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <memory>

namespace reprise {
namespace {

bool IsLoopback(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr) >> 24 == 127;
  }
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
}

}  // namespace

bool Address::IsLoopbackOnly() const {
  addrinfo* found = nullptr;
  if (getaddrinfo(BareHost().c_str(), nullptr, nullptr, &found) != 0) return false;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  while (found != nullptr && IsLoopback(*found->ai_addr)) found = found->ai_next;
  return found == nullptr;
}

}  // namespace reprise
