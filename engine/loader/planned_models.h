// All that an engine runs, recorded and planned together: the model with its adapters, and what
// drafts for it. Engine::Create, `reprise inspect` and `reprise verify` share this.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chat/text_codec.h"
#include "engine/checkpoint/adapter.h"
#include "engine/loader/memory_plan.h"
#include "engine/options.h"

namespace reprise {

struct PlannedModel {
  RecordedModel recorded;
  ModelOptions options;  // For Model::Load.
  MemoryPlan plan;
};

struct PlannedModels {
  std::vector<Adapter> adapters;
  PlannedModel model;  // Its plan leaves room for the drafter.
  std::optional<PlannedModel> draft_model;
};

// `draft`, if it is not null, stands for EngineOptions::draft_model. Without a draft model, the
// checkpoint's drafting layer is used, unless it cannot be read or does not fit in memory.
absl::StatusOr<PlannedModels> PlanModels(const Backend& backend, const Checkpoint& checkpoint,
                                         const TextCodec& codec, const EngineOptions& options,
                                         const Checkpoint* draft = nullptr);

}  // namespace reprise
