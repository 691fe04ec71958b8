#include "server/core/listener.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <set>
#include <system_error>
#include <utility>

#include "engine/base/status.h"
#include "server/base/log.h"

namespace reprise {
namespace {

constexpr std::chrono::milliseconds kPollTime{100};

union SocketAddress {
  sockaddr_in6 v6;  // The largest member comes first, so that {} zeroes the whole union.
  sockaddr_in v4;
  sockaddr any;

  in_port_t& port() { return any.sa_family == AF_INET ? v4.sin_port : v6.sin6_port; }
};

// An IPv4 peer is written as one, even if it came to an IPv6 socket.
std::string ToString(SocketAddress address) {
  std::array<char, INET6_ADDRSTRLEN> host{};
  const int port = ntohs(address.port());
  const in6_addr& v6 = address.v6.sin6_addr;
  if (address.any.sa_family == AF_INET) {
    return Cat(inet_ntop(AF_INET, &address.v4.sin_addr, host.data(), host.size()), ":", port);
  }
  if (IN6_IS_ADDR_V4MAPPED(&v6)) {
    return Cat(inet_ntop(AF_INET, &v6.s6_addr[12], host.data(), host.size()), ":", port);
  }
  return Cat("[", inet_ntop(AF_INET6, &v6, host.data(), host.size()), "]:", port);
}

// The distinct addresses of a host, with port 0.
std::vector<SocketAddress> Resolve(const std::string& name) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, &hints, &found) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<SocketAddress> addresses;
  for (std::set<std::string> seen; found != nullptr; found = found->ai_next) {
    SocketAddress address = {};
    std::memcpy(&address, found->ai_addr, std::min<size_t>(found->ai_addrlen, sizeof(address)));
    if (seen.insert(ToString(address)).second) addresses.push_back(address);
  }
  return addresses;
}

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

// Returns a listening socket, or the negated errno. Sets `port` to the port that was bound.
int Listen(SocketAddress address, int& port) {
  const int listening =
      socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (listening < 0) return -errno;
  SetOption(listening, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.any.sa_family == AF_INET6) SetOption(listening, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  address.port() = htons(port);
  socklen_t size = sizeof(address);
  if (bind(listening, &address.any, size) != 0 || listen(listening, SOMAXCONN) != 0 ||
      getsockname(listening, &address.any, &size) != 0) {
    const int error = errno;
    close(listening);
    return -error;
  }
  port = ntohs(address.port());
  return listening;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Bind(const ListenerOptions& options) {
  const std::string host = options.address.BareHost();
  const bool is_wildcard = host == "::" || (host == "0.0.0.0" && options.wildcard_takes_ipv6);
  std::vector<SocketAddress> addresses = Resolve(is_wildcard ? "::" : host);
  // The fallback for a machine without IPv6.
  if (is_wildcard) addresses.push_back({.v4 = {.sin_family = AF_INET}});

  std::unique_ptr<Listener> listener(new Listener(options));
  for (const SocketAddress& address : addresses) {
    const int listening = Listen(address, listener->address_.port);
    if (listening == -EAFNOSUPPORT || listening == -EADDRNOTAVAIL) continue;
    if (listening < 0) return CannotListen(options.address, options.flag);
    listener->sockets_.push_back(listening);
    if (is_wildcard) break;
  }
  if (listener->sockets_.empty()) return CannotListen(options.address, options.flag);
  return listener;
}

void Listener::Start(Handler handler) {
  thread_ = std::jthread([this, handler = std::move(handler)](const std::stop_token& stop) {
    AcceptUntilStopped(stop, handler);
  });
}

void Listener::Stop() {
  thread_.request_stop();
  // Wakes the thread from poll.
  for (const int listening : sockets_) shutdown(listening, SHUT_RDWR);
  thread_ = {};
  for (const int listening : std::exchange(sockets_, {})) close(listening);
}

void Listener::AcceptUntilStopped(const std::stop_token& stop, const Handler& handler) {
  std::vector<pollfd> polled;
  polled.reserve(sockets_.size());
  for (const int listening : sockets_) polled.push_back({.fd = listening, .events = POLLIN});
  while (!stop.stop_requested()) {
    if (poll(polled.data(), polled.size(), kPollTime.count()) <= 0) continue;
    for (const pollfd& entry : polled) {
      if (entry.revents != 0 && !stop.stop_requested()) Accept(entry.fd, handler);
    }
  }
}

void Listener::Accept(int listening, const Handler& handler) {
  SocketAddress peer = {};
  socklen_t size = sizeof(peer);
  const int connection = accept4(listening, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (connection < 0) {
    // Any other error concerns one connection alone.
    if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM) return;
    Warn(Cat("cannot accept a connection for now: ", std::generic_category().message(errno)));
    if (!connections_.CloseIdle()) std::this_thread::sleep_for(kPollTime);
    return;
  }
  const ConnectionTable::Admission admission = connections_.Add(connection, ToString(peer));
  const bool refused = admission == ConnectionTable::Admission::kRefused;
  if (admission != ConnectionTable::Admission::kHadRoom) {
    Warn(Cat("the limit of ", connections_.limit(), " connections is reached, so ",
             refused ? "new" : "idle", " ones are closed"));
  }
  if (refused) {
    close(connection);
    return;
  }
  LogDebug(Cat(address_.ToString(), ": accepted a connection from ", ToString(peer)));
  SetOption(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  handler(connection, ToString(peer));
}

void Listener::Warn(const std::string& message) {
  const auto now = std::chrono::steady_clock::now();
  if (last_warning_ && now - *last_warning_ < std::chrono::minutes(1)) return;
  last_warning_ = now;
  LogWarning(Cat(address_.ToString(), ": ", message));
}

}  // namespace reprise
