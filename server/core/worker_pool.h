#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace reprise {

// Runs jobs in the order that they came. The destructor finishes those that are left.
class WorkerPool {
 public:
  explicit WorkerPool(int threads);

  void Post(std::function<void()> job);

 private:
  // Empty once the pool is stopping and has no job left.
  std::function<void()> Next(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> jobs_;  // Guarded by mutex_.
  std::vector<std::jthread> threads_;
};

}  // namespace reprise
