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

  bool ready() const { return Admit().ok(); }
  bool live() const { return engine() == nullptr || engine()->health().ok(); }

 private:
  const std::string name_;
  std::atomic<Engine*> engine_ = nullptr;
  std::atomic<bool> closed_ = false;
};

}  // namespace reprise
