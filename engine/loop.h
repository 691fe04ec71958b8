// The engine's one thread. It takes requests from a mailbox, runs steps while there are any, sends
// their events, and otherwise sleeps.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/answer.h"
#include "engine/model.h"
#include "engine/observer.h"
#include "engine/request.h"
#include "engine/scheduler/scheduler.h"

namespace reprise {

// Any thread may call the public methods. Engine says what they promise.
class Loop {
 public:
  struct Client {
    Answer answer;
    EventSink sink;
    Clock::time_point deadline;
  };

  // With `overlap`, a step is planned and submitted while the one before it runs.
  Loop(Model& model, int vocab_size, bool overlap, Observer& observer);
  ~Loop() { Shutdown(); }

  absl::StatusOr<RequestId> Add(Sequence sequence, Client client);
  void Cancel(RequestId id);
  void Shutdown();
  EngineStats stats() const;
  absl::Status health() const;

 private:
  struct Arrival {
    RequestId id;
    Sequence sequence;
    std::shared_ptr<Client> client;
  };
  struct Mail {
    std::vector<Arrival> arrivals;
    std::vector<RequestId> cancels;
  };
  struct Delivery {
    std::shared_ptr<Client> to;  // Keeps the sink until the final event has gone out.
    Event event;
  };
  struct StepInFlight {
    Clock::time_point submitted;
    int rows;
    std::vector<int> top_logprobs;  // How many each output asked for.
  };

  void Run();
  absl::Status ReadMail();
  void EndOverdue();
  absl::Status Advance();
  absl::Status Submit(const PlannedStep& step);
  absl::Status Complete();
  void Accept(const NewToken& token, Clock::time_point now);
  void Send(RequestId id, Event event);
  void Flush();
  void Close(const absl::Status& why);

  Model& model_;
  Observer& observer_;
  const int vocab_size_;
  const size_t max_in_flight_;

  // These belong to the thread.
  Scheduler scheduler_;
  absl::flat_hash_map<RequestId, std::shared_ptr<Client>> clients_;
  std::set<std::pair<Clock::time_point, RequestId>> deadlines_;
  std::deque<StepInFlight> in_flight_;
  Clock::time_point last_step_end_;
  std::vector<Delivery> outbox_;
  EngineStats stats_;

  mutable std::mutex mutex_;  // Guards the fields below. Never held over a step or a sink.
  std::condition_variable wake_;
  Mail mail_;
  RequestId next_id_ = 1;
  absl::Status closed_;  // Why requests are refused, once they are.
  EngineStats published_stats_;

  std::once_flag joined_;
  std::thread thread_;  // Last, so that it starts when the rest is ready.
};

}  // namespace reprise
