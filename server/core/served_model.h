// The state of the server's one model: loading, ready, draining or failed.
#pragma once

#include <atomic>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/engine.h"

namespace reprise {

// Shared by the handlers, the health service and the metrics, which start before the engine exists.
// Any thread may call any method.
class ServedModel {
 public:
  explicit ServedModel(std::string name) : name_(std::move(name)) {}

  // Ends the loading state. `engine` must outlive every later call.
  void Open(Engine& engine) { engine_ = &engine; }
  // The two steps of a drain. After the first, health checks fail but requests are still admitted.
  void StopReportingReady() { draining_ = true; }
  void StopAdmitting() { closed_ = true; }

  const std::string& name() const { return name_; }
  // Null while the model loads.
  Engine* engine() const { return engine_; }

  // Once the model has loaded: the Request::adapter that a request's `model` field stands for.
  // UNKNOWN_MODEL unless the field is empty, or names this model or one of its adapters.
  absl::StatusOr<std::string> AdapterFor(const std::string& requested) const {
    const EngineInfo& info = engine()->info();
    if (requested.empty() || requested == name_) return "";
    if (info.FindAdapter(requested) != nullptr) return requested;
    return WithField(Error(ErrorReason::kUnknownModel,
                           Cat("this server has the model ", name_,
                               info.adapters.empty() ? "" : " and the adapters that it lists",
                               ", not ", Excerpt(requested, 200))),
                     "model");
  }
  // What a response says for a `model` field that AdapterFor has accepted.
  std::string NameFor(const std::string& requested) const {
    return requested.empty() ? name_ : requested;
  }
  std::string FingerprintFor(const std::string& requested) const {
    return engine()->info().FingerprintOf(requested);
  }

  // Returns the engine, or the reason why requests are refused.
  absl::StatusOr<Engine*> Admit() const {
    Engine* engine = engine_;
    if (closed_) return Error(ErrorReason::kNotReady, "the server is stopping");
    if (engine == nullptr) return Error(ErrorReason::kNotReady, "the model is still loading");
    if (absl::Status health = engine->health(); !health.ok()) return health;
    return engine;
  }

  bool ready() const { return !draining_ && Admit().ok(); }
  // OK unless the engine has failed or hangs.
  absl::Status health() const {
    return engine() != nullptr ? engine()->health() : absl::OkStatus();
  }

 private:
  const std::string name_;
  std::atomic<Engine*> engine_ = nullptr;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> closed_ = false;
};

}  // namespace reprise
