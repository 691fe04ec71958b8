#pragma once

#include <atomic>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/engine.h"

namespace reprise {

// The server's one model, as handlers, health and metrics see it. The server listens before the
// engine exists. Any thread may call any method.
class ServedModel {
 public:
  explicit ServedModel(std::string name) : name_(std::move(name)) {}

  // `engine` must outlive every later call.
  void Open(Engine& engine) { engine_ = &engine; }
  // The two steps of a drain: no longer ready, and then no longer admitting.
  void Withdraw() { withdrawn_ = true; }
  void Close() { closed_ = true; }

  const std::string& name() const { return name_; }
  // Null while the model loads.
  Engine* engine() const { return engine_; }

  // The engine, or why requests are refused.
  absl::StatusOr<Engine*> Admit() const {
    Engine* engine = engine_;
    if (closed_) return Error(ErrorReason::kNotReady, "the server is stopping");
    if (engine == nullptr) return Error(ErrorReason::kNotReady, "the model is still loading");
    if (absl::Status health = engine->health(); !health.ok()) return health;
    return engine;
  }

  bool ready() const { return !withdrawn_ && Admit().ok(); }
  // OK unless the engine has failed or hangs.
  absl::Status health() const {
    return engine() != nullptr ? engine()->health() : absl::OkStatus();
  }

 private:
  const std::string name_;
  std::atomic<Engine*> engine_ = nullptr;
  std::atomic<bool> withdrawn_ = false;
  std::atomic<bool> closed_ = false;
};

}  // namespace reprise
