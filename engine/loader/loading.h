// The parts of starting an engine that inspecting and verifying a model share.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/chat/text_codec.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/loader/memory_plan.h"
#include "engine/options.h"

namespace reprise {

// The model that the options name, quantised if they say so.
absl::StatusOr<Checkpoint> OpenModel(const EngineOptions& options);

// Logs the checkpoint's warnings, and applies the options' chat template and quantisation.
absl::StatusOr<Checkpoint> PrepareCheckpoint(Checkpoint checkpoint, const EngineOptions& options);

// The checkpoint's own tokenizer and template, or the built-in ones if it has none.
absl::StatusOr<std::unique_ptr<TextCodec>> LoadCodec(const Checkpoint& checkpoint);

ModelOptions LimitsOf(const EngineOptions& options);

}  // namespace reprise
