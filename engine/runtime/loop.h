// The engine's one thread. It takes requests from a mailbox, runs steps while there are any, sends
// their events, and otherwise sleeps.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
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
#include "engine/runtime/answer.h"
#include "engine/runtime/request_memory.h"
#include "engine/runtime/step_cost_model.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {

// Any thread may call the public methods. Engine says what they promise.
class Loop {
 public:
  struct Client {
    Answer answer;
    EventSink sink;
    Clock::time_point arrival;
    Clock::time_point deadline;
    Footprint footprint;
  };
  enum class Order { kCancel, kSuspend, kResume };

  // With `overlap`, a step is planned and submitted while the one before it runs.
  Loop(Model& model, const EngineOptions& options, int vocab_size, bool overlap,
       Observer& observer);
  ~Loop() { Shutdown(); }

  absl::Status Admission() const;
  absl::StatusOr<RequestId> Add(Sequence sequence, Client client);
  void Post(RequestId id, Order order);
  void Shutdown();
  EngineStats stats() const;
  absl::Status health() const;
  bool has_failed() const;

 private:
  struct Arrival {
    RequestId id;
    Sequence sequence;
    std::shared_ptr<Client> client;
  };
  struct Mail {
    std::vector<Arrival> arrivals;
    std::vector<std::pair<RequestId, Order>> orders;
  };
  // The requests that have yet to start, as other threads see them.
  struct Backlog {
    int size = 0;
    int vacancies = 0;  // So many of them, or of new ones, need not wait.
    std::optional<Clock::time_point> oldest;
  };
  struct Delivery {
    std::shared_ptr<Client> to;  // Keeps the sink until the final event has gone out.
    Event event;
  };
  struct StepInFlight {
    Clock::time_point submitted;
    StepCostModel::Step size;
    std::vector<int> top_logprobs;  // How many each output asked for.
  };

  absl::Status Refusal() const;
  absl::Status Fault() const;

  void Run();
  absl::Status ReadMail();
  void Obey(RequestId id, Order order);
  void EndOverdue();
  void BoundQueue(Clock::time_point now);
  absl::Status Advance();
  DraftPrice PriceOfDrafts() const;
  absl::Status Submit(const StepBatch& batch);
  absl::Status Complete();
  void Accept(const NewToken& token, Clock::time_point now);
  void Send(RequestId id, Event event);
  void Flush();
  void ExpectProgress(double new_work);
  void Close(const absl::Status& why);

  Model& model_;
  Observer& observer_;
  const int vocab_size_;
  const size_t max_in_flight_;
  const bool prefix_cache_;
  const std::optional<double> draft_row_cost_;
  const int max_queue_;
  const Clock::duration max_queue_time_;
  const Clock::duration hang_time_;

  // These belong to the thread.
  Scheduler scheduler_;
  StepCostModel step_costs_;
  absl::flat_hash_map<RequestId, std::shared_ptr<Client>> clients_;
  std::set<std::pair<Clock::time_point, RequestId>> deadlines_;
  // The requests that have yet to start, by their time of arrival.
  std::set<std::pair<Clock::time_point, RequestId>> queued_;
  std::deque<StepInFlight> in_flight_;
  bool idle_ = true;  // Nothing can run until there is mail.
  Clock::time_point last_step_end_;
  std::vector<Delivery> outbox_;
  EngineStats stats_;

  // When the thread counts as hung, unless it has moved this on.
  std::atomic<Clock::time_point> hangs_at_ = Clock::time_point::max();

  mutable std::mutex mutex_;  // Guards the fields below. Never held over a step or a sink.
  std::condition_variable wake_;
  Mail mail_;
  RequestId next_id_ = 1;
  absl::Status closed_;  // Why requests are refused for good, once they are.
  EngineStats published_stats_;
  Backlog backlog_;
  RequestMemory memory_;

  std::once_flag joined_;
  std::thread thread_;  // Last, so that it starts when the rest is ready.
};

}  // namespace reprise
