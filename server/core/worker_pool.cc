#include "server/core/worker_pool.h"

#include <utility>

namespace reprise {

WorkerPool::WorkerPool(int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) {
      while (const std::function<void()> job = Next(stop)) job();
    });
  }
}

void WorkerPool::Post(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  posted_.notify_one();
}

std::function<void()> WorkerPool::Next(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!posted_.wait(lock, stop, [this] { return !jobs_.empty(); })) return nullptr;
  std::function<void()> job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

}  // namespace reprise
