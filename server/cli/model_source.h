// Resolves --model, --lora and --draft-model to files on this machine, downloading them if need be,
// and loads them.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "engine/engine.h"
#include "server/hub/hub.h"

namespace reprise {

struct ModelFlags {
  EngineOptions engine;  // Its paths may also be hub names.
  std::string revision = "main";
  HubOptions hub;
  bool no_speculation = false;
};

// The options as the engine takes them, with paths in place of hub names. Downloads what is not
// cached.
absl::StatusOr<EngineOptions> LocateFiles(const ModelFlags& flags);

// The model's default name for clients: the hub name, the `random:` name, or the last part of the
// path.
std::string ShortModelName(const std::string& model);

absl::StatusOr<std::unique_ptr<Engine>> StartEngine(const ModelFlags& flags);

}  // namespace reprise
