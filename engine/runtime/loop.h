// The engine's one thread, the loop thread. It takes requests and commands from the Mailbox, has
// the Scheduler plan steps and the Stepper run them, turns the samples into events, and sleeps when
// there is no work. MaskWorkers make token masks while steps run. The AdmissionQueue bounds the
// waiting, and the Watchdog notices a hang.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/loader/model.h"
#include "engine/observer.h"
#include "engine/options.h"
#include "engine/request.h"
#include "engine/runtime/admission_queue.h"
#include "engine/runtime/mailbox.h"
#include "engine/runtime/mask_workers.h"
#include "engine/runtime/model_drafter.h"
#include "engine/runtime/stepper.h"
#include "engine/runtime/watchdog.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {

// Any thread may call the public methods, whose promises are stated in engine/engine.h. The private
// methods run on the loop thread.
class Loop {
 public:
  // With `overlap`, a step is planned and submitted while the one before it runs. `drafter` is the
  // one that `info` names, or null.
  Loop(Model& model, Model* drafter, const EngineOptions& options, const EngineInfo& info,
       bool overlap, Observer& observer);
  ~Loop() { Shutdown(); }

  absl::Status CheckAdmission() const;
  absl::StatusOr<RequestId> Add(std::vector<Sequence> sequences, ActiveRequest request);
  void Post(Command command) { mailbox_.Post(command); }
  void Shutdown();
  EngineStats stats() const;
  absl::Status health() const;
  bool has_failed() const { return !mailbox_.fault().ok(); }

 private:
  struct PendingEvent {
    std::shared_ptr<ActiveRequest> request;  // Keeps the sink alive until the event is delivered.
    Event event;
  };

  void Run();
  absl::Status StartStep();
  bool DraftsNext();
  absl::Status FinishOpenStep();
  void SleepUntilMailOr(Clock::time_point wake_time);
  absl::Status ReadMail();
  void Apply(const Command& command);
  void EndRequestsPastDeadline();
  void UpdateQueue(const PlannedStep& step);
  absl::Status CompleteStep();
  void AddToAnswer(const NewToken& token, const Stepper::CompletedStep& step);
  void EndSequence(SequenceId id);
  void QueueEvent(RequestId id, Event event);
  void PublishAndDeliver();
  void EndAllRequests(const absl::Status& reason);

  const Model& model_;
  const bool prefix_cache_;

  Watchdog watchdog_;  // Shared with other threads.

  // Used by the loop thread only.
  Scheduler scheduler_;
  Stepper stepper_;
  std::optional<ModelDrafter> drafter_;
  AdmissionQueue queue_;
  // A request is here under the id of each of its sequences, until all of them have ended.
  absl::flat_hash_map<SequenceId, std::shared_ptr<ActiveRequest>> requests_;
  std::set<std::pair<Clock::time_point, RequestId>> deadlines_;  // One for each request.
  std::vector<PendingEvent> pending_events_;
  EngineStats stats_;
  // Set when there is nothing to do until that time, unless mail comes.
  std::optional<Clock::time_point> wake_time_ = Clock::time_point::max();
  bool is_stalled_ = false;  // The open step waits for masks with no deadline.

  Mailbox mailbox_;           // Shared with other threads.
  MaskWorkers mask_workers_;  // After the mailbox, to which they post.
  std::once_flag joined_;
  std::thread thread_;  // Last, so that it starts when all other members are ready.
};

}  // namespace reprise
