#include "server/core/intake.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "engine/base/status.h"
#include "engine/errors.h"

namespace reprise {
namespace {

struct LaneSpec {
  const char* name;
  const char* goal;  // Completes "the request could not".
  size_t capacity_bytes;
  int threads;
};

// In the order of Lane.
constexpr std::array<LaneSpec, kLanes> kSpecs = {{
    {"compressed", "be inflated", 64 << 20, 1},
    {"short", "be tokenised", 64 << 20, 2},
    {"medium", "be tokenised", 256 << 20, 2},
    {"long", "be tokenised", 64 << 20, 1},
    {"brief_compile", "have its schemas compiled", 64 << 20, 2},
    {"full_compile", "have its schemas compiled", 64 << 20, 2},
}};

constexpr size_t kCallBytes = 16 << 10;  // About what a transport keeps for any call.
// Even with --max-queue-time 0, a burst of requests that could all start must get through.
constexpr std::chrono::seconds kLeastWait{1};

struct Job {
  std::shared_ptr<PendingCall> call;
  size_t bytes = 0;
  Intake::Work work;
};

}  // namespace

const char* LaneName(Lane lane) { return kSpecs.at(static_cast<size_t>(lane)).name; }

Lane LaneForSize(size_t request_bytes) {
  if (request_bytes <= 32 << 10) return Lane::kShort;
  return request_bytes <= 1 << 20 ? Lane::kMedium : Lane::kLong;
}

class Intake::LaneQueue {
 public:
  LaneQueue(const LaneSpec& spec, LaneLoad& load) : spec_(spec), load_(load) {
    for (int i = 0; i < spec.threads; ++i) {
      threads_.emplace_back(std::bind_front(&LaneQueue::RunJobs, this));
    }
  }

  absl::Status Post(Job job) {
    const std::lock_guard lock(mutex_);
    if (bytes_ > 0 && bytes_ + job.bytes > spec_.capacity_bytes) {
      return QueueFull(Cat("the request could not ", spec_.goal,
                           ", because too many others wait for that; try again later"),
                       std::chrono::seconds(1));
    }
    bytes_ += job.bytes;
    jobs_.push_back(std::move(job));
    PublishLoad();
    posted_.notify_one();
    return absl::OkStatus();
  }

  void EndOverdue(Clock::time_point now, Clock::duration max_wait) {
    std::vector<std::pair<Job, absl::Status>> ended;
    std::unique_lock lock(mutex_);
    // The first jobs do not wait, if there are free threads that are about to take them.
    for (auto job = std::prev(jobs_.end(), Waiting()); job != jobs_.end();) {
      absl::Status status = job->call->Wanted();
      if (status.ok() && now - job->call->arrival() >= max_wait) {
        status = WaitedTooLong(spec_.goal, max_wait);
      }
      if (status.ok()) {
        ++job;
        continue;
      }
      bytes_ -= job->bytes;
      ended.emplace_back(std::move(*job), std::move(status));
      job = jobs_.erase(job);
    }
    PublishLoad();
    lock.unlock();
    for (const auto& [job, status] : ended) job.call->Fail(status);
  }

 private:
  void RunJobs(const std::stop_token& stop) {
    while (std::optional<Job> job = TakeJob(stop)) {
      absl::Status status = job->call->Wanted();
      if (status.ok()) status = job->work();
      job->work = nullptr;
      FinishJob(job->bytes);
      if (!status.ok()) job->call->Fail(status);
    }
  }

  // Nothing once the lane is stopping and has no job left.
  std::optional<Job> TakeJob(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!posted_.wait(lock, stop, [this] { return !jobs_.empty(); })) return std::nullopt;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    ++running_;
    PublishLoad();
    return job;
  }

  void FinishJob(size_t bytes) {
    const std::lock_guard lock(mutex_);
    --running_;
    bytes_ -= bytes;
    PublishLoad();
  }

  // These two need mutex_.
  int Waiting() const {
    return std::max(0, static_cast<int>(jobs_.size()) - (spec_.threads - running_));
  }
  void PublishLoad() {
    load_.waiting = Waiting();
    load_.running = running_;
    load_.bytes = static_cast<int64_t>(bytes_);
  }

  const LaneSpec& spec_;
  LaneLoad& load_;

  std::mutex mutex_;  // Guards jobs_, running_ and bytes_.
  std::condition_variable_any posted_;
  std::list<Job> jobs_;  // Those that no thread has taken.
  int running_ = 0;
  size_t bytes_ = 0;  // Of running jobs too.

  std::vector<std::jthread> threads_;  // Last, so that they end first.
};

Intake::Intake(Clock::duration max_queue_time, LaneLoads& loads)
    : max_wait_(std::max<Clock::duration>(max_queue_time, kLeastWait)) {
  for (size_t i = 0; i < kLanes; ++i) {
    lanes_.push_back(std::make_unique<LaneQueue>(kSpecs[i], loads[i]));
  }
}

// In order, because work in one lane may post to a later one.
Intake::~Intake() {
  for (std::unique_ptr<LaneQueue>& lane : lanes_) lane.reset();
}

absl::Status Intake::Post(Lane lane, std::shared_ptr<PendingCall> call, size_t bytes, Work work) {
  return lanes_[static_cast<size_t>(lane)]->Post(
      {std::move(call), bytes + kCallBytes, std::move(work)});
}

void Intake::EndOverdue(Clock::time_point now) {
  for (const std::unique_ptr<LaneQueue>& lane : lanes_) lane->EndOverdue(now, max_wait_);
}

}  // namespace reprise
