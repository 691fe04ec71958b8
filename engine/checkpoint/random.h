// Models with seeded random weights, which take no download and no disk.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// Values that are spread evenly from center - reach to center + reach.
struct ValueRange {
  double center = 0;
  double reach = 1;
};

// Each value is one of 256 levels, and a function of the tensor's name and its own index alone.
WeightSource RandomTensor(std::string_view name, Shape shape, Encoding encoding, ValueRange range);

// Its matrices keep the variance of their inputs, and its norms' weights lie around 1.
Checkpoint RandomCheckpoint(const ModelConfig& config, Encoding encoding);

// A published model's shapes, by a name such as "qwen3-14b" or "qwen3-14b:f16".
absl::StatusOr<Checkpoint> NamedRandomCheckpoint(std::string_view name);

}  // namespace reprise
