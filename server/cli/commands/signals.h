// The signals that `reprise serve` acts on. Each is blocked, and received by a dedicated thread.
// Threads inherit the signal mask, so block the signals before any other thread starts.
#pragma once

#include <functional>
#include <future>
#include <thread>

namespace reprise {

// The first SIGINT or SIGTERM makes the returned future ready. A second one ends the process at
// once.
std::future<void> AwaitStopSignals();

// Blocks SIGHUP, which then stays pending until there is a HangUpHandler.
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
