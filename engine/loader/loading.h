// From EngineOptions to a checkpoint and its tokenizer. Engine::Create, `reprise inspect` and
// `reprise verify` share these steps.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/chat/text_codec.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/loader/memory_plan.h"
#include "engine/options.h"

namespace reprise {

// Opens the model that the options name, and applies PrepareCheckpoint.
absl::StatusOr<Checkpoint> OpenModel(const EngineOptions& options);

// Logs the checkpoint's warnings, and applies the options' chat template and quantisation.
absl::StatusOr<Checkpoint> PrepareCheckpoint(Checkpoint checkpoint, const EngineOptions& options);

// The checkpoint's own tokenizer and template, or the built-in ones if it has none.
absl::StatusOr<std::unique_ptr<TextCodec>> LoadCodec(const Checkpoint& checkpoint);

// The options that PlanMemory and Model::Load take.
ModelOptions LimitsOf(const EngineOptions& options);

}  // namespace reprise
