#include "engine/loader/memory_plan.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "engine/loader/state_plan.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

// Verifying a draft or scoring a prompt samples several rows of one sequence in a step, so a step
// has room for this many outputs even if it has fewer sequences.
constexpr int kMinOutputs = 16;

constexpr int kMaxStepRows = 1 << 16;
constexpr int kMaxStates = 1 << 20;

absl::Status CheckOption(std::string_view flag, int64_t value, int64_t least, int64_t most) {
  if (value == 0 || (value >= least && value <= most)) return absl::OkStatus();
  return InvalidArgument(flag, ": expected ", least, " to ", most, ", found ", value);
}

absl::Status CheckOptions(const ModelOptions& options, const ModelConfig& config) {
  RETURN_IF_ERROR(
      CheckOption("--max-context for this model", options.max_context, 2, config.max_context));
  RETURN_IF_ERROR(CheckOption("--max-sequences", options.max_sequences, 1, kMaxStepRows));
  RETURN_IF_ERROR(CheckOption("--max-batch-tokens", options.max_batch_tokens, 1, kMaxStepRows));
  RETURN_IF_ERROR(CheckOption("--kv-cache-tokens", options.kv_cache_tokens, 1, kMaxKvTokens));
  RETURN_IF_ERROR(CheckOption("--recurrent-states", options.states, 1, kMaxStates));
  if (options.kv_cache_tokens > 0 &&
      RoundUp(options.kv_cache_tokens, kPageTokens) < options.max_context) {
    return InvalidArgument("--kv-cache-tokens: expected at least --max-context, which is ",
                           options.max_context, ", found ", options.kv_cache_tokens);
  }
  return absl::OkStatus();
}

int OutputsFor(const StepLimits& limits) {
  return std::min(std::max(limits.sequences, kMinOutputs), limits.rows);
}

StepLimits WantedLimits(const BackendInfo& backend, const ModelConfig& config,
                        const ModelOptions& options) {
  const auto or_else = [](int option, int fallback) { return option > 0 ? option : fallback; };
  StepLimits limits;
  limits.rows =
      or_else(options.max_batch_tokens, std::max(backend.default_step_rows, options.max_sequences));
  limits.sequences =
      std::min(or_else(options.max_sequences, backend.default_step_sequences), limits.rows);
  limits.outputs = OutputsFor(limits);
  limits.context = or_else(options.max_context, config.max_context);
  return limits;
}

int64_t WeightBytes(const RecordedModel& model) {
  int64_t bytes = 0;
  for (const auto& [name, weight] : model.weights) bytes += weight.loaded_bytes();
  return bytes;
}

MemoryPlan PlanFor(const Backend& backend, const RecordedModel& model, const ModelOptions& options,
                   const StepLimits& limits, const KvCachePlan& cache) {
  MemoryPlan plan{.limits = limits, .pages = cache.pages, .sliding = cache.sliding};
  plan.arena = PlanArena(backend, model.graphs, limits);
  const Graph& embed = model.graphs.front();
  plan.bytes = {.weights = WeightBytes(model),
                .kv_cache = cache.bytes,
                .hidden = 2 * limits.BytesOf(embed[embed.SlotsOf(SlotKind::kHidden).front()]),
                .scratch = plan.arena.bytes + plan.arena.request_bytes,
                .states = limits.states * StateBytesOf(model),
                .drafter = options.drafter_bytes};
  return plan;
}

absl::Status DoesNotFit(const BackendInfo& backend, const MemoryPlan& plan, int64_t free_bytes) {
  const MemoryUse& bytes = plan.bytes;
  const int states = plan.limits.states;
  return absl::ResourceExhaustedError(Cat(
      "the model needs ", BytesText(bytes.total()), " (weights ", BytesText(bytes.weights),
      ", KV cache of ", int64_t{plan.pages} * kPageTokens, " tokens ", BytesText(bytes.kv_cache),
      states > 0 ? Cat(", ", states, " recurrent states ", BytesText(bytes.states)) : "",
      bytes.drafter > 0 ? Cat(", drafter ", BytesText(bytes.drafter)) : "", ", hidden and scratch ",
      BytesText(bytes.hidden + bytes.scratch), "), but the ", backend.name, " back end (",
      backend.device, ") has ", BytesText(free_bytes), " free; ",
      bytes.weights >= free_bytes
          ? "choose a smaller model, or quantised weights (--quantize, or a GGUF file)"
          : Cat("lower ", states > 1 ? "--recurrent-states, " : "",
                "--kv-cache-tokens, --max-context, --max-batch-tokens or --max-sequences")));
}

}  // namespace

absl::StatusOr<MemoryPlan> PlanMemory(const Backend& backend, const RecordedModel& model,
                                      const ModelOptions& options) {
  RETURN_IF_ERROR(CheckOptions(options, model.config));
  if (KvPoolsOf(model).empty()) return InvalidArgument("expected an attention layer, found none");
  ASSIGN_OR_RETURN(const int64_t free_bytes, backend.FreeBytes());
  const BackendInfo& info = backend.info();

  // The states and the KV cache are sized from the memory that the other buffers leave. Few states
  // or pages lower the limits, which may shrink those buffers, so they are planned a second time.
  StepLimits limits = WantedLimits(info, model.config, options);
  const int64_t other_bytes = PlanFor(backend, model, options, limits, {}).bytes.total();
  // The states get their share of what is left beside the smallest KV cache that the options allow.
  // If that cache's size is not stated, they leave it at least half of the whole share.
  const int64_t least_cache =
      PlanKvCache(info, model, options, limits, /*free_bytes=*/0, /*other_bytes=*/0).bytes;
  int64_t state_bytes = DefaultCacheBytes(info, free_bytes, other_bytes + least_cache);
  if (options.kv_cache_tokens == 0) {
    state_bytes = std::min(state_bytes, DefaultCacheBytes(info, free_bytes, other_bytes) / 2);
  }
  ASSIGN_OR_RETURN(limits, PlanStates(info, model, options, limits, state_bytes));
  limits.outputs = OutputsFor(limits);
  const KvCachePlan cache = PlanKvCache(info, model, options, limits, free_bytes, other_bytes);
  limits.context = std::min(limits.context, cache.pages * kPageTokens);

  MemoryPlan plan = PlanFor(backend, model, options, limits, cache);
  if (plan.bytes.total() > free_bytes) plan.fit = DoesNotFit(info, plan, free_bytes);
  return plan;
}

StepLimits DraftingLayerLimits(const StepLimits& model) {
  const int streams = std::min(model.sequences, kMaxDraftedStreams);
  return {.rows = streams,
          .sequences = streams,
          .outputs = streams,
          .context = model.context,
          .states = model.states + streams};
}

std::string BytesText(int64_t bytes) {
  if (bytes >= 1 << 30) return absl::StrFormat("%.2f GiB", bytes * 0x1p-30);
  if (bytes >= 1 << 20) return absl::StrFormat("%.1f MiB", bytes * 0x1p-20);
  if (bytes >= 1 << 10) return absl::StrFormat("%.1f KiB", bytes * 0x1p-10);
  return Cat(bytes, " B");
}

}  // namespace reprise
