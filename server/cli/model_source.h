// Resolves --model to a model on this machine, downloading it if need be, and loads it.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "server/hub/hub.h"

namespace reprise {

struct ModelFlags {
  EngineOptions engine;  // Its `model` may also be a hub name.
  std::string revision = "main";
  HubOptions hub;
  bool no_speculation = false;
};

// The path or `random:` name that the engine takes. Downloads a hub model that is not cached.
absl::StatusOr<std::string> LocateModel(const ModelFlags& flags);

// The model's default name for clients: the hub name, the `random:` name, or the last part of the
// path.
std::string ShortModelName(const std::string& model);

absl::StatusOr<std::unique_ptr<Engine>> StartEngine(const ModelFlags& flags);

}  // namespace reprise
