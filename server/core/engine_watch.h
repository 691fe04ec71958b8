// Detects an engine that will not recover, so that the process can exit and be restarted.
#pragma once

#include <chrono>
#include <functional>
#include <thread>

#include "absl/status/status.h"
#include "server/core/served_model.h"

namespace reprise {

struct EngineWatchOptions {
  // How long an engine that reports a hang gets to finish its step.
  Clock::duration time_to_recover = std::chrono::seconds(5);
};

// Starts a thread that polls the engine's health until the thread is stopped. If the back end
// fails, or a hang outlasts `time_to_recover`, the thread calls `give_up` with the fault and ends.
// `model` must outlive the thread.
std::jthread WatchEngine(const ServedModel& model, const EngineWatchOptions& options,
                         std::function<void(const absl::Status&)> give_up);

}  // namespace reprise
