// Decides when an engine is beyond hope, so that the process can exit and be restarted.
#pragma once

#include <functional>
#include <thread>

#include "absl/status/status.h"
#include "server/core/served_model.h"

namespace reprise {

// Watches until the thread is stopped, or until the back end has failed or the engine has hung for
// 5 s. In those two cases it calls `give_up` with the fault, once. `model` must outlive the thread.
std::jthread WatchEngine(const ServedModel& model,
                         std::function<void(const absl::Status&)> give_up);

}  // namespace reprise
