// Limits the number of connections to one port. At the limit, the connections that have been idle
// longest are closed to make room, so idle clients cannot shut others out.
//
// The transport owns each socket, and may close it at any time without telling the table. The
// descriptor may then be reused, so the table identifies a socket by descriptor and inode. It looks
// for closed sockets when it appears to be full.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "engine/base/mutex.h"

namespace reprise {

// A peer is written as "192.0.2.1:4000" or "[2001:db8::1]:4000". Any thread may call any method.
class ConnectionTable {
 public:
  enum class Admission { kHadRoom, kMadeRoom, kRefused };

  explicit ConnectionTable(size_t limit) : limit_(limit) {}

  size_t limit() const { return limit_; }

  // Refuses the socket only if every other connection has a call. Making room may block briefly.
  Admission Add(int socket, const std::string& peer);
  // Closes a few of the connections that have been idle longest. Returns whether any was idle.
  bool CloseIdle();

  // A connection is idle while it has no call.
  void BeginCall(const std::string& peer);
  void EndCall(const std::string& peer);

 private:
  struct Connection {
    int socket = -1;
    ino_t inode = 0;
    std::chrono::steady_clock::time_point last_used;

    bool IsOpen() const;
    void ShutDown() const;
  };

  bool IsFull();
  // Shuts down the connections that CloseIdle closes, and removes them from the table.
  std::vector<Connection> ShutDownLongestIdle();
  void ForgetClosed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t limit_;
  Mutex mutex_;
  std::multimap<std::string, Connection> connections_ ABSL_GUARDED_BY(mutex_);  // By peer.
  // The number of open calls, by peer. An idle peer has no entry.
  std::map<std::string, int> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace reprise
