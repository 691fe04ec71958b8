// What the engine tells about its work, for metrics and benchmarks.
#pragma once

#include <chrono>
#include <cstdint>

#include "engine/request.h"

namespace reprise {

// Levels and totals. They are current before a request's events go out: whoever has seen the last
// final event finds the levels at zero.
struct EngineStats {
  int running = 0;
  int waiting = 0;            // Paused requests included.
  double kv_cache_usage = 0;  // 0 to 1. Pages that only the prefix cache keeps are left out.
  int64_t request_bytes = 0;  // Of the prompts and grammars of running and waiting requests.
  // These three count a request once its prompt has run. With no prefix cache, two stay at zero.
  int64_t prompt_tokens = 0;
  int64_t prefix_cache_query_tokens = 0;
  int64_t prefix_cache_hit_tokens = 0;
  int64_t generation_tokens = 0;
  int64_t drafts = 0;  // That steps have checked.
  int64_t draft_tokens = 0;
  int64_t accepted_draft_tokens = 0;
  int64_t preemptions = 0;
  int64_t steps = 0;
  int64_t layer_recordings = 0;
  int64_t layer_replays = 0;
  int64_t weight_upload_bytes = 0;
  std::chrono::system_clock::time_point last_step;  // The epoch, before any.
};

struct StepReport {
  // From its submission, or from the end of the step before if that is later, to its end.
  Clock::duration time{};
  int rows = 0;
};

// Called on the engine's thread, so a method must not wait for anything.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void OnStep(const StepReport& /*step*/) {}
  virtual void OnFirstToken(Clock::duration /*queue_time*/, Clock::duration /*since_arrival*/) {}
  // The tokens that one step gives a request share the time since its previous one evenly.
  virtual void OnLaterToken(Clock::duration /*since_previous*/) {}
  // Not for a request that ends with an error.
  virtual void OnFinish(const Finish& /*finish*/) {}
};

}  // namespace reprise
