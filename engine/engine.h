// One loaded model, and the thread that runs its steps. Any thread may call any method.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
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

  // Stops a request's events, after those of at most two more steps, until Resume. Meanwhile it
  // gives up its place and its pages to any request that needs them, and a cancel or a deadline
  // still ends it. Calls take effect in order and do not nest. Neither waits, and both ignore a
  // request that has ended.
  void Suspend(RequestId id);
  void Resume(RequestId id);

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
