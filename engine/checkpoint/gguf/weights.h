// A GGUF file's tensors, under the names and in the order of rows that a Hugging Face folder has.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/family_format.h"
#include "engine/checkpoint/stored_tensors.h"

namespace reprise::gguf {

inline constexpr char kLayerPrefix[] = "blk.";

// Such as "blk.3.attn_q.weight" for "model.layers.3.self_attn.q_proj.weight".
std::string StoredName(const std::string& name);

absl::StatusOr<std::vector<float>> ReadValues(const WeightSource& vector);

// As a TensorFinder.
absl::StatusOr<WeightSource> FindWeight(const StoredTensors& tensors, const Family& family,
                                        int head_size, const std::string& name, Shape shape);

}  // namespace reprise::gguf
