// The signals that `reprise serve` acts on. Each is blocked, and taken by a thread of its own, so
// they must be blocked before any other thread starts: threads inherit that.
#pragma once

#include <functional>
#include <future>
#include <thread>

namespace reprise {

// The first SIGINT or SIGTERM makes the result ready, and the second ends the process, whatever it
// is doing.
std::future<void> AwaitStopSignals();

// From now on a SIGHUP waits for a HangUpHandler.
void BlockHangUps();

class HangUpHandler {
 public:
  // Calls `handle` after each SIGHUP. Several that come close together may count as one.
  explicit HangUpHandler(std::function<void()> handle);
  ~HangUpHandler();

 private:
  std::jthread thread_;
};

}  // namespace reprise
