// Models with seeded random weights, which take no download and no disk.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// A uniform distribution from center - reach to center + reach.
struct ValueRange {
  double center = 0;
  double reach = 1;
};

// Each value is one of 256 evenly spaced levels, and depends only on `name` and the value's index.
// `encoding` must be a float type.
WeightSource RandomTensor(std::string_view name, Shape shape, Encoding encoding, ValueRange range);

// Has every tensor that is asked for. Matrices preserve the variance of their inputs, and the
// weights of norms lie around 1.
Checkpoint RandomCheckpoint(const ModelConfig& config, Encoding encoding);

// A random model with a published model's shapes, by a name such as "qwen3-14b" or "qwen3-14b:fp8".
absl::StatusOr<Checkpoint> NamedRandomCheckpoint(std::string_view name);

}  // namespace reprise
