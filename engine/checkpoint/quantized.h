// --quantize. Each row is encoded as it is read, so no float tensor is ever whole in memory.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// `encoding` is Q8_0 or Q4_K, and its blocks divide the rows of `source`.
WeightSource Quantized(const WeightSource& source, Encoding encoding);

// A matrix whose rows are not whole blocks of `encoding` takes Q8_0, or failing that stays as it
// is, as vectors do. A checkpoint that is quantised already is refused.
absl::StatusOr<Checkpoint> Quantized(Checkpoint checkpoint, Encoding encoding);

// One line on the model's matrices that cannot take `encoding`. Empty if all can.
std::string FallbackNote(const ModelConfig& config, Encoding encoding);

}  // namespace reprise
