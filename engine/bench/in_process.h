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
  // The tokens of all prompts, divided by the time until every stream has its first token.
  double prefill_tokens_per_second = 0;
  // The total of all streams, measured over the steps in which every stream decodes. Streams that
  // start early wait for the last one. With one output token, the decode figures are zero.
  double decode_tokens_per_second = 0;
  int decode_steps = 0;
  double median_decode_step_ms = 0;
  double median_time_to_first_token_ms = 0;
};

// Warms up, and then sends distinct random prompts with greedy sampling and no prefix reuse. The
// engine must be otherwise idle. If the streams of `bench` cannot all run at once, the error names
// the limit that prevents it.
absl::StatusOr<BenchResult> RunBench(Engine& engine, const BenchCase& bench);

}  // namespace reprise
