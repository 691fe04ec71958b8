// Measures an engine's speed in process, through its real scheduler and sampler.
#pragma once

#include "absl/status/statusor.h"
#include "engine/engine.h"

namespace reprise {

struct BenchCase {
  int prompt_tokens = 128;
  int output_tokens = 64;
  int concurrency = 1;
};

struct BenchResult {
  // All prompts' tokens, over the time until every stream has its first token.
  double prefill_tokens_per_second = 0;
  // All streams together, over the steps in which all of them decode. Streams that start early
  // wait for the last. With one output token, the decode figures are zero.
  double decode_tokens_per_second = 0;
  int decode_steps = 0;
  double median_decode_step_ms = 0;
  double median_time_to_first_token_ms = 0;
};

// Sends distinct random prompts, greedy, after a warm-up, with no prefix reuse. The engine must be
// otherwise idle. A case whose streams cannot all run at once is refused, with the limit that is in
// the way.
absl::StatusOr<BenchResult> RunBench(Engine& engine, const BenchCase& bench);

}  // namespace reprise
