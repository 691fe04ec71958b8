#include "server/core/engine_watch.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "engine/base/status.h"
#include "server/base/log.h"

namespace reprise {
namespace {

constexpr std::chrono::milliseconds kRoundTime{100};
// A process that was itself suspended finds its engine hung, but only until the step ends. Rounds
// are counted, not time, because no round passes during a suspension.
constexpr int kRoundsToRecover = std::chrono::seconds(5) / kRoundTime;

}  // namespace

std::jthread WatchEngine(const ServedModel& model,
                         std::function<void(const absl::Status&)> give_up) {
  return std::jthread([&model, give_up = std::move(give_up)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    for (int faulty_rounds = 0; !stop.stop_requested();) {
      const absl::Status fault = model.health();
      if (fault.ok()) {
        if (std::exchange(faulty_rounds, 0) > 0) LogInfo("the engine has recovered");
      } else if (model.engine()->has_failed() || ++faulty_rounds == kRoundsToRecover) {
        return give_up(fault);
      } else if (faulty_rounds == 1) {
        LogWarning(Cat(fault.message()));
      }
      never.wait_for(lock, stop, kRoundTime, [] { return false; });
    }
  });
}

}  // namespace reprise
