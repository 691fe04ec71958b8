#include "server/cli/model_source.h"

#include <filesystem>
#include <system_error>

#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "engine/checkpoint/checkpoint.h"
#include "server/base/log.h"

namespace reprise {
namespace {

// A path that exists wins over a hub name that is spelled the same.
bool IsOnHub(const std::string& model) {
  std::error_code error;
  return IsHubName(model) && !std::filesystem::exists(model, error);
}

absl::StatusOr<std::string> Locate(const std::string& name, const HubOptions& hub,
                                   const std::string& revision,
                                   decltype(FindOrPullModel)* find_or_pull) {
  if (!IsOnHub(name)) return name;
  const auto path = find_or_pull(hub, name, revision);
  if (path.ok()) return path->string();
  return WithContext(path.status(),
                     Cat(name, " is not a file or folder here, and cannot be pulled"));
}

std::string ExtrasText(const EngineInfo& info) {
  return Cat(
      info.adapters.empty()
          ? ""
          : Cat(", ", info.adapters.size(), info.adapters.size() == 1 ? " adapter" : " adapters"),
      info.drafter == EngineInfo::Drafter::kDraftModel ? ", drafts by a draft model" : "",
      info.drafter == EngineInfo::Drafter::kDraftingLayer ? ", drafts by its MTP layer" : "",
      info.embedding_dimensions > 0 ? Cat(", embeddings of ", info.embedding_dimensions) : "");
}

}  // namespace

// --revision is the model's alone.
absl::StatusOr<EngineOptions> LocateFiles(const ModelFlags& flags) {
  EngineOptions options = flags.engine;
  options.speculation = !flags.no_speculation;
  if (!options.speculation && options.draft_model) {
    LogWarning("--no-speculation is set, so the draft model is not loaded");
    options.draft_model.reset();
  }
  for (AdapterSource& adapter : options.adapters) {
    const absl::StatusOr<std::string> path =
        Locate(adapter.path, flags.hub, "main", FindOrPullAdapter);
    RETURN_IF_ERROR(WithContext(path.status(), Cat("--lora ", adapter.name)));
    adapter.path = *path;
  }
  if (options.draft_model) {
    ASSIGN_OR_RETURN(options.draft_model,
                     Locate(*options.draft_model, flags.hub, "main", FindOrPullModel));
  }
  ASSIGN_OR_RETURN(options.model,
                   Locate(options.model, flags.hub, flags.revision, FindOrPullModel));
  return options;
}

std::string ShortModelName(const std::string& model) {
  if (IsRandomModel(model) || IsOnHub(model)) return model;
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(model, error) / "";
  return path.lexically_normal().parent_path().filename();
}

absl::StatusOr<std::unique_ptr<Engine>> StartEngine(const ModelFlags& flags) {
  ASSIGN_OR_RETURN(const EngineOptions options, LocateFiles(flags));
  const Clock::time_point start = Clock::now();
  ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, Engine::Create(options));
  const EngineInfo& info = engine->info();
  const std::string sliding = info.sliding_window == 0
                                  ? ""
                                  : absl::StrFormat(" (%d in layers with a window of %d)",
                                                    info.kv_window_tokens, info.sliding_window);
  const std::string states =
      info.states == 0 ? ""
                       : absl::StrFormat(", %d recurrent states (%.2f GB) for %d running requests",
                                         info.states, info.state_bytes / 1e9, info.max_sequences);
  LogInfo(absl::StrFormat(
      "loaded %s in %.1f s on %s (%s): %.2f GB of weights, context %d, KV cache of %d tokens%s%s%s",
      flags.engine.model, std::chrono::duration<double>(Clock::now() - start).count(), info.backend,
      info.device, info.weight_bytes / 1e9, info.context_length, info.kv_cache_tokens, sliding,
      states, ExtrasText(info)));
  return engine;
}

}  // namespace reprise
