// Reproduces how a back end with Rounding::integer_run quantises a matmul's activations.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "engine/backend/backend.h"

namespace reprise::reference {

inline float LargestMagnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

// A run's scale: the value that the integer 1 stands for. The largest magnitude gets the largest
// integer.
inline float IntegerStep(std::span<const float> run, const Rounding& rounding) {
  return LargestMagnitude(run) / ((1 << (rounding.with_quantized - 1)) - 1);
}

// Moves each value to the nearest multiple of its run's step.
inline void RoundToIntegerRuns(std::span<float> values, const Rounding& rounding) {
  for (; !values.empty(); values = values.subspan(rounding.integer_run)) {
    const std::span<float> run = values.first(rounding.integer_run);
    const float step = IntegerStep(run, rounding);
    if (step == 0) continue;
    for (float& value : run) value = std::rint(value / step) * step;
  }
}

}  // namespace reprise::reference
