// How far a correct back end may be from `reference`, worked out from the inputs.
//
// Worst-case bounds grow with the length of a sum, and at real widths would hide dozens of dropped
// terms. So each rounding counts as an independent error, and the squares of their bounds add up.
// That sum is an element's "variance". An error that is spread evenly within its bound has a
// standard deviation of under half of it, so the tolerance, 3 sqrt(variance), is about 7 of those.
//
// Activations that become 8-bit integers would put the tolerance near 2% of a result, and hide a
// wrong weight. So the reference rounds them the same way, and the model counts only the values
// that are near enough to a tie for the two sides to differ. The same goes for an FP8 cache.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "engine/verify/rows.h"

namespace reprise::verify {

inline constexpr float kUnit = 0x1p-24F;  // The relative error of one rounding to FP32.

inline float Square(float x) { return x * x; }

// The largest allowed difference for an element with this variance.
float ToleranceOf(float variance);

// The largest allowed difference for a log-probability that was computed from exact `logits`.
float LogprobTolerance(std::span<const float> logits, float logprob);

class ErrorModel {
 public:
  // A copy of a KV pool's contents and their variances, with a row for each token.
  struct Cache {
    Rows keys, values, key_variances, value_variances;
  };

  // `heads` and `pages` are those of the KV pool, or zero.
  ErrorModel(const Rounding& rounding, Shape heads, int pages);

  // The variances of a step's results. `results` has every slot that an op writes, as `reference`
  // computed it. `inputs` count as exact. The model remembers what the step writes to the KV pool.
  absl::StatusOr<SlotRows> Variances(const Graph& graph, const SlotWeights& weights,
                                     const StepBatch& batch, const SlotRows& inputs,
                                     const SlotRows& results);

 private:
  Rounding rounding_;
  Cache cache_;
};

}  // namespace reprise::verify
