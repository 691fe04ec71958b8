#include "engine/verify/coarse_rounding.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/backend/reference/fp8_cache.h"
#include "engine/backend/reference/integer_runs.h"
#include "engine/verify/error_model.h"

namespace reprise::verify {

void RoundToIntegers(std::span<const float> run, const Rounding& rounding,
                     std::span<float> variances) {
  const float step = reference::IntegerStep(run, rounding);
  if (step == 0) return;
  // The relative variance of the step. An error in the run's largest value moves every rounding
  // boundary, and scales all values of the run together.
  const float of_step =
      Square(std::sqrt(std::ranges::max(variances)) / reference::LargestMagnitude(run)) +
      Square(2 * kUnit);
  for (size_t i = 0; i < run.size(); ++i) {
    const float moved = Square(run[i]) * of_step;
    const float from_tie = step / 2 - std::abs(run[i] - std::rint(run[i] / step) * step);
    const bool may_differ = from_tie <= ToleranceOf(variances[i] + moved);
    variances[i] = (may_differ ? variances[i] + Square(step) : 0) + run.size() * moved;
  }
}

// Tries both ends of each number's tolerance, with both scales that the back end may have found.
void RoundToFp8(std::span<float> head, std::span<float> variances) {
  const std::vector<float> unrounded(head.begin(), head.end());
  reference::RoundHeadsToFp8(head, std::ssize(head));
  const auto reach_of = [](float variance) { return variance > 0 ? ToleranceOf(variance) : 0; };
  const float largest = reference::LargestMagnitude(unrounded);
  const float largest_reach = reach_of(std::ranges::max(variances));
  const float scales[] = {Fp8CacheScale(std::max(0.0F, largest - largest_reach)),
                          Fp8CacheScale(largest + largest_reach)};
  for (size_t i = 0; i < head.size(); ++i) {
    const float reach = reach_of(variances[i]);
    variances[i] = 0;
    for (const float scale : scales) {
      for (const float end : {unrounded[i] - reach, unrounded[i] + reach}) {
        variances[i] = std::max(variances[i], Square(RoundForFp8Cache(end, scale) - head[i]));
      }
    }
  }
}

}  // namespace reprise::verify
