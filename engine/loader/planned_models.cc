#include "engine/loader/planned_models.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/checkpoint/quantized.h"
#include "engine/loader/loading.h"
#include "engine/loader/state_plan.h"
#include "engine/models/families.h"
#include "engine/models/random_adapter.h"
#include "spdlog/spdlog.h"

namespace reprise {
namespace {

// A draft model's KV cache gets this share of the model's memory for one, or what the second number
// of tokens takes if that is more.
constexpr int kDraftCacheDivisor = 8;
constexpr int64_t kMinDraftCacheTokens = 4096;
// A draft model that has fallen behind catches up in steps of this share of the model's rows,
// between the model's steps.
constexpr int kDraftRowsDivisor = 4;
constexpr int kDraftSnapshots = 4;

absl::StatusOr<PlannedModel> Plan(const Backend& backend, RecordedModel recorded,
                                  const ModelOptions& options) {
  ASSIGN_OR_RETURN(MemoryPlan plan, PlanMemory(backend, recorded, options));
  return PlannedModel{std::move(recorded), options, std::move(plan)};
}

absl::Status LeaveRoom(const Backend& backend, int64_t drafter_bytes, PlannedModel& model) {
  model.options.drafter_bytes = drafter_bytes;
  ASSIGN_OR_RETURN(model.plan, PlanMemory(backend, model.recorded, model.options));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Adapter>> OpenAdapters(std::span<const AdapterSource> sources,
                                                  const RecordedModel& base) {
  std::vector<Adapter> adapters;
  for (const auto& [name, path] : sources) {
    if (std::ranges::count(adapters, name, &Adapter::name) > 0)
      return InvalidArgument("--lora ", name, ": two adapters have this name");
    absl::StatusOr<Adapter> adapter =
        IsRandomModel(path) ? RandomAdapter(name, path, base) : OpenAdapter(name, path);
    RETURN_IF_ERROR(WithContext(adapter.status(), Cat("--lora ", name)));
    adapters.push_back(*std::move(adapter));
  }
  return adapters;
}

absl::StatusOr<PlannedModel> PlanWithDraftingLayer(const Backend& backend,
                                                   const Checkpoint& checkpoint, int vocabulary,
                                                   std::span<const Adapter> adapters,
                                                   const ModelOptions& options) {
  ASSIGN_OR_RETURN(
      RecordedModel recorded,
      RecordModel(checkpoint, vocabulary, {.adapters = adapters, .with_drafting_layer = true}));
  ASSIGN_OR_RETURN(PlannedModel model, Plan(backend, std::move(recorded), options));
  const RecordedModel& layer = *model.recorded.drafting_layer;
  const StepLimits limits = DraftingLayerLimits(model.plan.limits);
  const ArenaPlan arena = PlanArena(backend, layer.graphs, limits);
  int64_t bytes = arena.bytes + arena.request_bytes + limits.sequences * StateBytesOf(layer);
  for (const auto& [name, weight] : layer.weights) {
    if (!model.recorded.weights.contains(name)) bytes += weight.loaded_bytes();
  }
  RETURN_IF_ERROR(LeaveRoom(backend, bytes, model));
  RETURN_IF_ERROR(model.plan.fit);
  return model;
}

// Either tokenizer may have more added tokens than the other.
absl::Status CheckSameVocabulary(const TextCodec& codec, const Checkpoint& draft) {
  if (!draft.generates)
    return InvalidArgument("expected a model that generates, found one for embeddings");
  ASSIGN_OR_RETURN(const std::unique_ptr<TextCodec> own, LoadCodec(draft));
  if (draft.config.embedding_rows < codec.vocab_size()) {
    return InvalidArgument("expected the model's vocabulary of ", codec.vocab_size(),
                           " tokens, found ", draft.config.embedding_rows);
  }
  for (int32_t token = 0; token < std::min(codec.vocab_size(), own->vocab_size()); ++token) {
    if (codec.TokenBytes(token) == own->TokenBytes(token)) continue;
    return InvalidArgument("expected the model's vocabulary, in which token ", token, " is ",
                           Quoted(Cat(codec.TokenBytes(token))), ", found ",
                           Quoted(Cat(own->TokenBytes(token))));
  }
  return absl::OkStatus();
}

ModelOptions DraftOptionsFor(const MemoryPlan& model, const ModelConfig& draft,
                             int64_t cache_tokens) {
  const int streams = std::min(model.limits.sequences, kMaxDraftedStreams);
  return {.max_context = static_cast<int>(
              std::min<int64_t>({model.limits.context, draft.max_context, cache_tokens})),
          .max_sequences = streams,
          .max_batch_tokens = std::max(model.limits.rows / kDraftRowsDivisor, 2 * streams),
          .kv_cache_tokens = cache_tokens,
          // Each stream has a state for its tokens, and one for its draft.
          .states = draft.delta_net ? 2 * streams + kDraftSnapshots : 0};
}

// Plans the draft model with its smallest cache, to see what that leaves for the model's, and then
// with its share of that. Leaves room for it in the plan of `model`.
absl::StatusOr<PlannedModel> PlanDraftModel(const Backend& backend, Checkpoint draft,
                                            const TextCodec& codec,
                                            std::optional<Encoding> quantize, PlannedModel& model) {
  RETURN_IF_ERROR(CheckSameVocabulary(codec, draft));
  if (quantize && !draft.is_quantized) {
    ASSIGN_OR_RETURN(draft, Quantized(std::move(draft), *quantize));
  }
  ASSIGN_OR_RETURN(const RecordedModel recorded, RecordModel(draft, codec.vocab_size()));
  const auto plan_with = [&](int64_t cache_tokens) -> absl::StatusOr<PlannedModel> {
    const int64_t tokens = std::min(cache_tokens, int64_t{model.plan.pages} * kPageTokens);
    ASSIGN_OR_RETURN(PlannedModel planned,
                     Plan(backend, recorded, DraftOptionsFor(model.plan, draft.config, tokens)));
    RETURN_IF_ERROR(LeaveRoom(backend, planned.plan.bytes.total(), model));
    return planned;
  };
  ASSIGN_OR_RETURN(const PlannedModel least, plan_with(kMinDraftCacheTokens));
  const int64_t token_bytes = least.plan.bytes.kv_cache / least.options.kv_cache_tokens;
  return plan_with(
      std::max(model.plan.bytes.kv_cache / kDraftCacheDivisor / token_bytes, kMinDraftCacheTokens));
}

}  // namespace

absl::StatusOr<PlannedModels> PlanModels(const Backend& backend, const Checkpoint& checkpoint,
                                         const TextCodec& codec, const EngineOptions& options,
                                         const Checkpoint* draft) {
  PlannedModels models;
  ASSIGN_OR_RETURN(RecordedModel recorded, RecordModel(checkpoint, codec.vocab_size()));
  ASSIGN_OR_RETURN(models.adapters, OpenAdapters(options.adapters, recorded));
  if (!models.adapters.empty()) {
    ASSIGN_OR_RETURN(recorded,
                     RecordModel(checkpoint, codec.vocab_size(), {.adapters = models.adapters}));
  }
  ASSIGN_OR_RETURN(models.model, Plan(backend, std::move(recorded), LimitsOf(options)));
  if (!options.speculation || !checkpoint.generates || !models.model.plan.fit.ok()) return models;

  if (draft != nullptr || options.draft_model) {
    const absl::StatusOr<Checkpoint> opened =
        draft != nullptr ? *draft : OpenCheckpoint(FamilyFormats(), *options.draft_model);
    absl::StatusOr<PlannedModel> planned =
        opened.ok() ? PlanDraftModel(backend, *opened, codec, options.quantize, models.model)
                    : opened.status();
    RETURN_IF_ERROR(WithContext(planned.status(), "--draft-model"));
    models.draft_model = *std::move(planned);
  } else if (checkpoint.has_drafting_layer) {
    absl::StatusOr<PlannedModel> planned = PlanWithDraftingLayer(
        backend, checkpoint, codec.vocab_size(), models.adapters, LimitsOf(options));
    if (planned.ok()) {
      models.model = *std::move(planned);
    } else {
      spdlog::warn(Cat("going on without the model's MTP layer: ", planned.status().message()));
    }
  }
  return models;
}

}  // namespace reprise
