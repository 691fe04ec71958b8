#include "server/core/intake.h"

#include <algorithm>
#include <list>
#include <optional>
#include <thread>
#include <utility>

#include "engine/base/mutex.h"
#include "engine/base/status.h"
#include "engine/errors.h"

namespace reprise {
namespace {

struct LaneSpec {
  const char* name;
  const char* goal;  // Follows "the request could not" in an error message.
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

constexpr size_t kCallOverheadBytes =
    16 << 10;  // About the memory that a transport keeps for each call.
// The shortest limit on a wait in a lane. Even with --max-queue-time 0, a burst of requests that
// the engine could start at once must get through the lanes.
constexpr std::chrono::seconds kMinWaitLimit{1};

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
    for (int i = 0; i < spec.threads; ++i) threads_.emplace_back(&LaneQueue::RunJobs, this);
  }

  void Stop() {
    {
      const MutexLock lock(mutex_);
      stopping_ = true;
      changed_.NotifyAll();
    }
    threads_.clear();
  }

  absl::Status Post(Job job) {
    const MutexLock lock(mutex_);
    if (stopping_) return Error(ErrorReason::kNotReady, "the server is stopping");
    if (bytes_ > 0 && bytes_ + job.bytes > spec_.capacity_bytes) {
      return QueueFull(Cat("the request could not ", spec_.goal,
                           ", because too many others wait for that; try again later"),
                       std::chrono::seconds(1));
    }
    bytes_ += job.bytes;
    jobs_.push_back(std::move(job));
    PublishLoad();
    changed_.NotifyOne();
    return absl::OkStatus();
  }

  void EndOverdue(Clock::time_point now, Clock::duration max_wait) {
    for (const auto& [job, status] : TakeOverdue(now, max_wait)) job.call->Fail(status);
  }

 private:
  // Removes the jobs that EndOverdue ends, and returns each with its error.
  std::vector<std::pair<Job, absl::Status>> TakeOverdue(Clock::time_point now,
                                                        Clock::duration max_wait) {
    std::vector<std::pair<Job, absl::Status>> ended;
    const MutexLock lock(mutex_);
    // Skip the first jobs if idle threads are about to take them.
    for (auto job = std::prev(jobs_.end(), WaitingJobs()); job != jobs_.end();) {
      absl::Status status = job->call->CheckWanted();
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
    return ended;
  }

  void RunJobs() {
    while (std::optional<Job> job = TakeJob()) {
      absl::Status status = job->call->CheckWanted();
      if (status.ok()) status = job->work();
      job->work = nullptr;
      FinishJob(job->bytes);
      if (!status.ok()) job->call->Fail(status);
    }
  }

  // Waits for a job. Returns nullopt once the lane is stopping and has no job left.
  std::optional<Job> TakeJob() {
    const MutexLock lock(mutex_);
    while (jobs_.empty() && !stopping_) changed_.Wait(mutex_);
    if (jobs_.empty()) return std::nullopt;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    ++running_;
    PublishLoad();
    return job;
  }

  void FinishJob(size_t bytes) {
    const MutexLock lock(mutex_);
    --running_;
    bytes_ -= bytes;
    PublishLoad();
  }

  // The number of queued jobs for which no thread is idle.
  int WaitingJobs() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return std::max(0, static_cast<int>(jobs_.size()) - (spec_.threads - running_));
  }
  void PublishLoad() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    load_.waiting = WaitingJobs();
    load_.running = running_;
    load_.bytes = static_cast<int64_t>(bytes_);
  }

  const LaneSpec& spec_;
  LaneLoad& load_;

  Mutex mutex_;
  CondVar changed_;
  std::list<Job> jobs_ ABSL_GUARDED_BY(mutex_);  // The jobs that no thread has taken yet.
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // Of queued and running jobs.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::vector<std::jthread> threads_;
};

Intake::Intake(Clock::duration max_queue_time, LaneLoads& loads)
    : max_wait_(std::max<Clock::duration>(max_queue_time, kMinWaitLimit)) {
  for (size_t i = 0; i < kLanes; ++i) {
    lanes_.push_back(std::make_unique<LaneQueue>(kSpecs[i], loads[i]));
  }
}

Intake::~Intake() { Stop(); }

// Stops the lanes from first to last, because work in one lane may post to a later one.
void Intake::Stop() {
  for (const std::unique_ptr<LaneQueue>& lane : lanes_) lane->Stop();
}

absl::Status Intake::Post(Lane lane, std::shared_ptr<PendingCall> call, size_t bytes, Work work) {
  return lanes_[static_cast<size_t>(lane)]->Post(
      {std::move(call), bytes + kCallOverheadBytes, std::move(work)});
}

void Intake::EndOverdue(Clock::time_point now) {
  for (const std::unique_ptr<LaneQueue>& lane : lanes_) lane->EndOverdue(now, max_wait_);
}

}  // namespace reprise
