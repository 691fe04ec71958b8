// The engine's public API: one loaded model, and the thread that runs its steps. Any thread may
// call any method.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/errors.h"
#include "engine/observer.h"
#include "engine/options.h"
#include "engine/request.h"

namespace reprise {

struct Checkpoint;

class Engine {
 public:
  static absl::StatusOr<std::unique_ptr<Engine>> Create(const EngineOptions& options);
  // Runs `checkpoint` instead of the model that `options` names. If `backend` is not null, it
  // replaces the back end that `options` names, and so does `draft` the draft model.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(const EngineOptions& options,
                                                        const Checkpoint& checkpoint,
                                                        std::unique_ptr<Backend> backend,
                                                        const Checkpoint* draft = nullptr);
  ~Engine();

  // The error with which any new request would be refused now (QUEUE_FULL, NOT_READY or
  // ENGINE_FAULT), or OK. It is cheap enough for any thread. Generate calls it before tokenising.
  absl::Status CheckAdmission() const;

  // Starts a request, for tokens or for an embedding. Validating it, rendering its chat, tokenising
  // and compiling its grammar happen on the caller's thread. If the request is refused, the error
  // is one of engine/errors.h and `sink` is never called. Otherwise `sink` gets exactly one final
  // event. That event may still be QUEUE_FULL, but only if it is the request's first.
  absl::StatusOr<RequestId> Generate(const Request& request, EventSink sink);

  // Generate in two calls, for a caller that compiles slow grammars on separate threads. Prepare
  // validates and tokenises. Submit returns no id if the grammar needs more than `effort`, and the
  // caller can then submit again with more. Several `prompts`, which may differ only in their
  // input, make one request: they are admitted, suspended and cancelled together.
  absl::StatusOr<TokenizedRequest> Prepare(Request request) const;
  absl::StatusOr<std::optional<RequestId>> Submit(std::span<const TokenizedRequest> prompts,
                                                  CompileEffort effort, EventSink sink);

  // Ends a request with CANCELLED within two steps, unless it ends first. Does not wait.
  void Cancel(RequestId id);

  // Backpressure, for a client that is behind. Suspend stops a request's events, after those of at
  // most two more steps, until Resume. A suspended request is preempted as soon as another needs
  // its pages or its place among the running requests, and a cancel or a deadline still ends it.
  // Calls take effect in order and do not nest. Neither waits, and both ignore a request that has
  // ended.
  void Suspend(RequestId id);
  void Resume(RequestId id);

  // The tokens that Generate would give the model, even if they are too many for the context.
  absl::StatusOr<std::vector<int32_t>> Tokenize(const Input& input) const;
  // The text that `tokens` stand for, with the names of special tokens.
  absl::StatusOr<std::string> Detokenize(std::span<const uint32_t> tokens) const;
  // The bytes of a valid token, which may be part of a character.
  std::string_view TokenBytes(int32_t token) const;

  // Ends every request with NOT_READY and refuses new ones. It returns once every final event has
  // been delivered, so a sink must not call it, and it hangs if the engine hangs. The destructor
  // calls it.
  void Shutdown();

  const EngineInfo& info() const;
  // None of the following waits for a step.
  EngineStats stats() const;
  // ENGINE_FAULT permanently once the back end has failed, and temporarily while the engine hangs.
  // A hung engine sends no events.
  absl::Status health() const;
  // Whether the back end has failed, from which the engine never recovers.
  bool has_failed() const;

 private:
  struct Components;
  explicit Engine(std::unique_ptr<Components> components);

  std::unique_ptr<Components> components_;
};

}  // namespace reprise
