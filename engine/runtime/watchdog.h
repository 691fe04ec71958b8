// Detects that the loop thread hangs, for example in a call to a device that has stopped. It has no
// thread of its own: the loop thread keeps moving a deadline forward, and health checks read it.
#pragma once

#include <atomic>

#include "absl/status/status.h"
#include "engine/request.h"

namespace reprise {

// Any thread may call any method.
class Watchdog {
 public:
  // `hang_time` is the grace that is added to every expected time.
  explicit Watchdog(Clock::duration hang_time) : hang_time_(hang_time) {}

  // The loop thread must call Arm or Disarm again within `expected` plus the grace.
  void Arm(Clock::duration expected) { deadline_ = Clock::now() + hang_time_ + expected; }
  // For when the loop thread sleeps or has ended.
  void Disarm() { deadline_ = Clock::time_point::max(); }

  // ENGINE_FAULT for as long as the loop thread is overdue.
  absl::Status Check() const;

 private:
  const Clock::duration hang_time_;
  std::atomic<Clock::time_point> deadline_ = Clock::time_point::max();
};

}  // namespace reprise
