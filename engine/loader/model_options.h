// The user's limits on a loaded model.
#pragma once

#include <cstdint>

namespace reprise {

inline constexpr int64_t kMaxKvTokens = 1 << 30;

// Zero means that PlanMemory chooses the default given below.
struct ModelOptions {
  int max_context = 0;           // The model's context, or what the KV cache holds if less.
  int max_sequences = 0;         // In one step. BackendInfo::default_step_sequences.
  int max_batch_tokens = 0;      // In one step. BackendInfo::default_step_rows.
  int64_t kv_cache_tokens = 0;   // A share of free memory. Rounded up to whole pages.
  int64_t kv_window_tokens = 0;  // In a sliding layer's pool. See kv_cache_plan.h.
  int states = 0;                // In a recurrent layer's pool. A share of free memory.
  bool prefix_cache = true;      // Whether to plan states for snapshots.
  int64_t drafter_bytes = 0;     // To be left free for a draft model or the drafting layer.
};

}  // namespace reprise
