// Presents a GGUF file's tensors with the names and the row order of a Hugging Face checkpoint.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/expert_tensors.h"
#include "engine/checkpoint/family_format.h"
#include "engine/checkpoint/stored_tensors.h"

namespace reprise::gguf {

inline constexpr char kLayerPrefix[] = "blk.";

// The GGUF name for a Hugging Face name, such as "blk.3.attn_q.weight" for
// "model.layers.3.self_attn.q_proj.weight".
std::string StoredName(const GgufFormat& format, const std::string& name);

// Reads and decodes a weight of one row.
absl::StatusOr<std::vector<float>> ReadValues(const WeightSource& vector);

// Has the contract of a TensorFinder (checkpoint.h).
absl::StatusOr<WeightSource> FindWeight(const ExpertTensors& tensors, const GgufFormat& format,
                                        int head_size, const std::string& name, Shape shape);

// The ways in which converters have stored experts.
std::vector<ExpertNames> ExpertSpellings();

}  // namespace reprise::gguf
