// Chooses a model's step limits and KV cache size, and computes its memory use, before anything is
// loaded.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/backend/link.h"
#include "engine/models/recorded_model.h"

namespace reprise {

// The user's limits. Zero means that PlanMemory chooses the default given below.
struct ModelOptions {
  int max_context = 0;          // The model's context, or what the KV cache holds if less.
  int max_sequences = 0;        // In one step. BackendInfo::default_step_sequences.
  int max_batch_tokens = 0;     // In one step. BackendInfo::default_step_rows.
  int64_t kv_cache_tokens = 0;  // A share of free memory. Rounded up to whole pages.
};

// In bytes, on the device.
struct MemoryUse {
  int64_t weights = 0;
  int64_t kv_cache = 0;
  int64_t hidden = 0;
  int64_t scratch = 0;

  int64_t total() const { return weights + kv_cache + hidden + scratch; }
  bool operator==(const MemoryUse&) const = default;
};

struct MemoryPlan {
  StepLimits limits;  // One sequence of `limits.context` positions always fits the KV cache.
  int pages = 0;      // In each layer's KV pool.
  MemoryUse bytes;
  ArenaPlan arena;
  // RESOURCE_EXHAUSTED, with the numbers, if the device has too little memory. Such a plan can be
  // inspected but not loaded.
  absl::Status fit;
};

// Fails for options that are out of range or that contradict each other.
absl::StatusOr<MemoryPlan> PlanMemory(const Backend& backend, const RecordedModel& model,
                                      const ModelOptions& options);

// Such as "1.50 GiB".
std::string BytesText(int64_t bytes);

}  // namespace reprise
