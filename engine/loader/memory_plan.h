// Chooses a model's step limits, KV cache size and recurrent states, and computes its memory use,
// before anything is loaded.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/backend/link.h"
#include "engine/loader/kv_cache_plan.h"
#include "engine/loader/model_options.h"
#include "engine/models/recorded_model.h"

namespace reprise {

// In bytes, on the device.
struct MemoryUse {
  int64_t weights = 0;
  int64_t kv_cache = 0;
  int64_t hidden = 0;
  int64_t scratch = 0;
  int64_t states = 0;
  int64_t drafter = 0;  // ModelOptions::drafter_bytes.

  int64_t total() const { return weights + kv_cache + hidden + scratch + states + drafter; }
  bool operator==(const MemoryUse&) const = default;
};

struct MemoryPlan {
  StepLimits limits;  // One sequence of `limits.context` positions always fits the KV cache.
  int pages = 0;      // In each full layer's KV pool.
  SlidingPlan sliding;
  MemoryUse bytes;
  ArenaPlan arena;
  // RESOURCE_EXHAUSTED, with the numbers, if the device has too little memory. Such a plan can be
  // inspected but not loaded.
  absl::Status fit;

  int PagesOf(const KvPoolShape& pool) const {
    return pool.window > 0 && sliding.window > 0 ? sliding.pages : pages;
  }
};

// Fails for options that are out of range or that contradict each other.
absl::StatusOr<MemoryPlan> PlanMemory(const Backend& backend, const RecordedModel& model,
                                      const ModelOptions& options);

// The most streams that a draft model or the drafting layer serves at once.
inline constexpr int kMaxDraftedStreams = 32;

// The limits for the steps of a model's drafting layer. Beyond the model's states it has one for
// each stream, in which a draft's steps pass rows on.
StepLimits DraftingLayerLimits(const StepLimits& model);

// Such as "1.50 GiB".
std::string BytesText(int64_t bytes);

}  // namespace reprise
