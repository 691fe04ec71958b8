// One loaded model, and the thread that runs its steps. Any thread may call any method.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/errors.h"
#include "engine/observer.h"
#include "engine/request.h"

namespace reprise {

struct Checkpoint;

struct EngineOptions {
  std::string model;                 // A Hugging Face folder, a GGUF file, or a `random:` name.
  std::optional<Encoding> quantize;  // Q8_0 or Q4_K, for that model's float weights.
  std::optional<std::string> chat_template;  // Its text, in place of the model's templates.
  std::string backend = "auto";
  BackendOptions backend_options;
  // What is unset comes from the model, the back end and free memory.
  std::optional<int> max_context;
  std::optional<int> max_sequences;
  std::optional<int> max_batch_tokens;
  std::optional<int64_t> kv_cache_tokens;
  Observer* observer = nullptr;  // Outlives the engine.

  bool prefix_cache = true;
  bool speculation = true;
  // What a drafted token adds to the time of a step, as a share of it. Unset: it is measured.
  std::optional<double> draft_row_cost;
  // How many requests may wait to start, and for how long. Either may be zero: neither applies to a
  // request that can start at once, or to one that has started and is paused. The time counts from
  // Request::arrival.
  int max_queue = 1024;
  Clock::duration max_queue_time = std::chrono::seconds(60);
  // For the prompts and grammars of all accepted requests, whether they wait or run.
  int64_t max_request_bytes = 256 << 20;
  // The engine counts as hung when a step takes this much longer than its size can explain.
  Clock::duration hang_time = std::chrono::seconds(30);
};

// Fixed at load.
struct EngineInfo {
  std::string architecture;
  int context_length = 0;
  int vocab_size = 0;
  std::vector<int32_t> eos_token_ids;
  std::string backend;
  std::string device;
  std::string fingerprint;
  SamplingFields defaults;  // Every field is set.

  int max_sequences = 0;
  int max_batch_tokens = 0;
  int64_t kv_cache_tokens = 0;
  int64_t weight_bytes = 0;
  int64_t kv_cache_bytes = 0;
  int64_t hidden_bytes = 0;
  int64_t scratch_bytes = 0;
};

// A request that has been checked and tokenised, and may still need a grammar.
struct TokenizedRequest {
  Request request;
  SamplingSettings settings;
  std::vector<LogitBias> biases;
  Prompt prompt;
};

// How much work a caller's thread may spend on a grammar that is not in the cache.
enum class CompileEffort {
  kNone,
  kBrief,  // Some tens of milliseconds, which is enough for most schemas.
  kFull,
};

class Engine {
 public:
  static absl::StatusOr<std::unique_ptr<Engine>> Create(const EngineOptions& options);
  // Runs `checkpoint` in place of the model that the options name, and likewise `backend`, if it
  // is not null.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(const EngineOptions& options,
                                                        const Checkpoint& checkpoint,
                                                        std::unique_ptr<Backend> backend);
  ~Engine();

  // Why any request would be refused now, if it would: QUEUE_FULL, NOT_READY or ENGINE_FAULT. It is
  // quick enough for any thread, and Generate asks it before tokenising.
  absl::Status Admission() const;

  // Checks, renders, tokenises and compiles a grammar on the caller's thread. A refusal is one of
  // engine/errors.h, and `sink` is then never called. Otherwise `sink` gets exactly one final
  // event, which may still be QUEUE_FULL if no other came before it.
  absl::StatusOr<RequestId> Generate(const Request& request, EventSink sink);

  // Generate in two steps, for a caller that keeps slow grammars on threads of their own. Submit
  // gives no id if the grammar needs more than `effort`, and `request` can then be submitted again.
  absl::StatusOr<TokenizedRequest> Prepare(Request request) const;
  absl::StatusOr<std::optional<RequestId>> Submit(const TokenizedRequest& request,
                                                  CompileEffort effort, EventSink sink);

  // Ends a request with CANCELLED within two steps, unless it ends first. Does not wait.
  void Cancel(RequestId id);

  // Stops a request's events, after those of at most two more steps, until Release. Meanwhile it
  // gives up its place and its pages to any request that needs them, and a cancel or a deadline
  // still ends it. Calls take effect in order and do not nest. Neither waits, and both ignore a
  // request that has ended.
  void Hold(RequestId id);
  void Release(RequestId id);

  // The tokens that Generate would give the model, even if they are too many for the context.
  absl::StatusOr<std::vector<int32_t>> Tokenize(const Input& input) const;

  // Ends every request with NOT_READY and refuses new ones. Every final event has gone out when it
  // returns, so a sink must not call it, and on a hung engine it hangs. The destructor calls it.
  void Shutdown();

  const EngineInfo& info() const;
  // Neither waits for a step.
  EngineStats stats() const;
  // ENGINE_FAULT for good once the back end has failed, and for as long as the engine hangs. A hung
  // engine sends no events.
  absl::Status health() const;
  // Whether the back end has failed, from which the engine never recovers.
  bool has_failed() const;

 private:
  struct Parts;
  explicit Engine(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace reprise
