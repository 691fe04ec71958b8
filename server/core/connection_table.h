// Bounds the connections to one port. At the bound, those that have been idle longest are closed to
// make room, so idle clients cannot shut others out.
//
// A transport owns each socket, and may close it at any time without saying so. The table knows a
// socket by its descriptor and its inode, and looks for closed ones when it seems to be full.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <map>
#include <mutex>
#include <string>

namespace reprise {

// A peer is written as "192.0.2.1:4000" or "[2001:db8::1]:4000". Any thread may call any method.
class ConnectionTable {
 public:
  enum class Admission { kHadRoom, kMadeRoom, kRefused };

  explicit ConnectionTable(size_t limit) : limit_(limit) {}

  size_t limit() const { return limit_; }

  // Refuses the socket only if every other has a call. Making room may take a moment.
  Admission Add(int socket, const std::string& peer);
  // Closes a few of the connections that have been idle longest. Gives whether there were any.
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
  void ForgetClosed();  // Needs mutex_.

  const size_t limit_;
  std::mutex mutex_;                                    // Guards the two maps.
  std::multimap<std::string, Connection> connections_;  // By peer.
  std::map<std::string, int> calls_;                    // By peer, for those that have any.
};

}  // namespace reprise
