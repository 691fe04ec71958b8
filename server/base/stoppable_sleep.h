// The wait between the rounds of a std::jthread that polls.
#pragma once

#include <chrono>
#include <stop_token>

#include "engine/base/mutex.h"

namespace reprise {

// Sleeps for `time`, but returns at once when a stop is requested.
inline void SleepUnlessStopped(const std::stop_token& stop,
                               std::chrono::steady_clock::duration time) {
  const auto deadline = std::chrono::steady_clock::now() + time;
  Mutex mutex;
  CondVar stopped;
  const std::stop_callback wake(stop, [&] {
    const MutexLock lock(mutex);
    stopped.NotifyOne();
  });
  const MutexLock lock(mutex);
  while (!stop.stop_requested() && stopped.WaitUntil(mutex, deadline)) continue;
}

}  // namespace reprise
