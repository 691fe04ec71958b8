// Implements --quantize. Each row is encoded as it is read, so no float tensor is ever whole in
// memory.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "engine/checkpoint/checkpoint.h"

namespace reprise {

// Whether the matrix `name` is too sensitive to be quantised to `wanted`.
bool StaysFloat(const std::string& name, Encoding wanted);

// Quantises every other matrix to `encoding`, which must be FP8, Q8_0 or Q4_K. One whose width is
// not a multiple of the block size of `encoding` falls back to Q8_0 or, failing that, stays float.
// Vectors stay float. A checkpoint that is quantised already is refused.
absl::StatusOr<Checkpoint> Quantized(Checkpoint checkpoint, Encoding encoding);

// A log line that says which of the model's matrices fall back from `encoding`. Empty if none does.
std::string FallbackNote(const ModelConfig& config, Encoding encoding);

}  // namespace reprise
