// A front end with the tiny model, whose steps the test controls. It runs in this process, because
// no flag can make a device stop or fail.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/backend/registry.h"
#include "engine/base/check.h"
#include "engine/base/mutex.h"
#include "server/core/front_end.h"
#include "tests/engine/harness.h"

namespace reprise {

// Lets the engine's steps end only when a test says so.
class StepGate {
 public:
  // The engine's thread calls this at the end of each step.
  void Pass() {
    const MutexLock lock(mutex_);
    const int64_t step = ++arrived_;
    changed_.NotifyAll();
    while (step > allowed_) changed_.Wait(mutex_);
  }
  void Allow(int64_t steps) {
    const MutexLock lock(mutex_);
    allowed_ += steps;
    changed_.NotifyAll();
  }
  // Lets a step end only if it is blocked now, so that no allowance is left over.
  void AllowIfWaiting() {
    const MutexLock lock(mutex_);
    allowed_ = std::max(allowed_, arrived_);
    changed_.NotifyAll();
  }
  void Open() { Allow(int64_t{1} << 40); }
  // Returns once a step is blocked in Pass.
  void AwaitStep() {
    const MutexLock lock(mutex_);
    while (arrived_ <= allowed_) changed_.Wait(mutex_);
  }

 private:
  Mutex mutex_;
  CondVar changed_;
  int64_t arrived_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t allowed_ ABSL_GUARDED_BY(mutex_) = 0;
};

class SteppedFrontEnd {
 public:
  explicit SteppedFrontEnd(EngineOptions options, const ReaderLimits& readers = {},
                           const Checkpoint& checkpoint = TinyCheckpoint(),
                           const CredentialFlags& credentials = {})
      : authenticator_(credentials) {
    spy_.after_step = [this](auto&, auto&) {
      gate.Pass();
      return fault;
    };
    options.kv_cache_tokens = options.kv_cache_tokens.value_or(1024);
    options.speculation = false;  // The tests count on a token for each step.
    engine =
        Engine::Create(options, checkpoint, SpyOn(CreateBackend("cpu", {}).value(), false, spy_))
            .value();
    model.Open(*engine);
    REPRISE_CHECK(authenticator_.Load().ok());
    front_end.emplace(FrontEndOptions{readers, options.max_queue_time}, model, authenticator_,
                      metrics_);
  }
  ~SteppedFrontEnd() { gate.Open(); }

  std::string MetricsPage() const { return metrics_.Page(); }
  // How many calls that generate have ended with `code`.
  int Ended(const std::string& code) const {
    const std::string page = MetricsPage();
    const std::string name = "reprise_requests_total{code=\"" + code + "\"} ";
    return std::stoi(page.substr(page.find(name) + name.size()));
  }
  int OpenRequests() const { return engine->stats().running + engine->stats().waiting; }

  StepGate gate;
  absl::Status fault;  // The status that each step ends with. Set it only while the gate is shut.
  ServedModel model{"tiny"};

 private:
  Spy spy_;
  Authenticator authenticator_;
  Metrics metrics_{model, authenticator_};

 public:
  std::unique_ptr<Engine> engine;
  std::optional<FrontEnd> front_end;
};

}  // namespace reprise
