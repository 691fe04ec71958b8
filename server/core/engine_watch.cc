#include "server/core/engine_watch.h"

#include <chrono>
#include <utility>

#include "engine/base/status.h"
#include "server/base/log.h"
#include "server/base/stoppable_sleep.h"

namespace reprise {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

}  // namespace

std::jthread WatchEngine(const ServedModel& model, const EngineWatchOptions& options,
                         std::function<void(const absl::Status&)> give_up) {
  // After SIGSTOP and SIGCONT, the engine looks hung until its step ends. So the watch counts polls
  // and not time: no poll happens while the process is stopped.
  const int64_t polls_to_recover = options.time_to_recover / kPollInterval;
  return std::jthread(
      [&model, polls_to_recover, give_up = std::move(give_up)](const std::stop_token& stop) {
        for (int64_t faulty_polls = 0; !stop.stop_requested();) {
          const absl::Status fault = model.health();
          if (fault.ok()) {
            if (std::exchange(faulty_polls, 0) > 0) LogInfo("the engine has recovered");
          } else if (model.engine()->has_failed() || ++faulty_polls >= polls_to_recover) {
            return give_up(fault);
          } else if (faulty_polls == 1) {
            LogWarning(Cat(fault.message()));
          }
          SleepUnlessStopped(stop, kPollInterval);
        }
      });
}

}  // namespace reprise
