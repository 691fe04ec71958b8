// What an engine is created with, and what it says about itself once it has loaded.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/observer.h"
#include "engine/request.h"

namespace reprise {

struct AdapterSource {
  std::string name;  // For Request::adapter.
  std::string path;  // A PEFT folder.
};

struct EngineOptions {
  std::string model;                 // A Hugging Face folder, a GGUF file, or a `random:` name.
  std::optional<Encoding> quantize;  // Q8_0 or Q4_K: converts float weights at load.
  std::optional<std::string> chat_template;  // Jinja source that replaces the model's templates.
  std::vector<AdapterSource> adapters;
  std::optional<std::string> draft_model;  // Like `model`, with the same vocabulary.
  std::string backend = "auto";
  BackendOptions backend_options;
  // A limit that is unset is derived from the model, the back end and free memory.
  std::optional<int> max_context;
  std::optional<int> max_sequences;
  std::optional<int> max_batch_tokens;
  std::optional<int64_t> kv_cache_tokens;
  std::optional<int64_t> kv_window_tokens;  // What a sliding layer's pool holds.
  std::optional<int> states;                // What a recurrent layer's pool holds.
  Observer* observer = nullptr;             // Outlives the engine.

  bool prefix_cache = true;
  bool speculation = true;
  // What one drafted token adds to the time of a step, and what a step of the drafter takes, as a
  // fraction of that time. If unset, the engine measures both.
  std::optional<double> draft_row_cost;
  // How long a step's sampling waits for token masks while other requests could go on. If unset, it
  // is half the measured time of a step.
  std::optional<Clock::duration> mask_wait;
  // How many requests may wait to start, and for how long, counted from Request::arrival. Either
  // may be zero. Neither applies to a request that can start at once, or to one that has started
  // and was then preempted.
  int max_queue = 1024;
  Clock::duration max_queue_time = std::chrono::seconds(60);
  // The limit on host memory for the prompts and grammars of all accepted requests.
  int64_t max_request_bytes = 256 << 20;
  // The engine counts as hung when a step takes this much longer than its size can explain.
  Clock::duration hang_time = std::chrono::seconds(30);
};

struct AdapterInfo {
  std::string name;
  std::string fingerprint;
};

// Does not change after loading.
struct EngineInfo {
  std::string architecture;
  int context_length = 0;
  int vocab_size = 0;
  std::vector<int32_t> eos_token_ids;
  std::string backend;
  std::string device;
  std::string fingerprint;
  SamplingFields defaults;  // Every field is set.
  std::vector<AdapterInfo> adapters;
  bool generates = true;
  int embedding_dimensions = 0;  // Unless a request asks for others. 0 if there are no embeddings.
  enum class Drafter { kNone, kDraftModel, kDraftingLayer };
  Drafter drafter = Drafter::kNone;  // Besides the lookup in a request's own tokens.

  int max_sequences = 0;
  int max_batch_tokens = 0;
  int64_t kv_cache_tokens = 0;
  // The window of the sliding layers, and the tokens that their pools hold. Both are 0 if no
  // layer's window is shorter than the context.
  int sliding_window = 0;
  int64_t kv_window_tokens = 0;
  int states = 0;  // 0 if no layer is recurrent.
  int64_t weight_bytes = 0;
  int64_t kv_cache_bytes = 0;
  int64_t state_bytes = 0;
  int64_t hidden_bytes = 0;
  int64_t scratch_bytes = 0;

  // Null if there is no adapter of this name.
  const AdapterInfo* FindAdapter(std::string_view name) const {
    for (const AdapterInfo& adapter : adapters) {
      if (adapter.name == name) return &adapter;
    }
    return nullptr;
  }
  // Of the answers with this Request::adapter.
  const std::string& FingerprintOf(std::string_view adapter) const {
    const AdapterInfo* found = FindAdapter(adapter);
    return found != nullptr ? found->fingerprint : fingerprint;
  }
};

}  // namespace reprise
