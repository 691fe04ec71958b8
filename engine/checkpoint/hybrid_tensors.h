// The weights of Qwen3.5 and Qwen3-Next that ops take in another form than files hold.
//
// Besides those named below, these are a DeltaNet's in_proj_qkv and in_proj_z, which Qwen3-Next
// stores as one matrix, and attention's q_proj, k_proj, q_norm and k_norm. Only the first values of
// a head are rotated, and op::Rope pairs a head's two halves. So the values of queries and keys are
// reordered alike, which changes no dot product, until each half begins with its share of the
// pairs.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/published_tensors.h"

namespace reprise {

// Names within a layer. The first three are as op::DeltaNet takes them.
inline constexpr char kDeltaGatesTensor[] = "linear_attn.gates.weight";
inline constexpr char kTapsTensor[] = "linear_attn.taps";
inline constexpr char kDecayRatesTensor[] = "linear_attn.decay_rates";
// The rows of the stored q_proj that gate attention's result.
inline constexpr char kOutputGateTensor[] = "self_attn.output_gate.weight";

// Which rows of a published matrix a weight has.
struct RowPick {
  static constexpr int64_t kElsewhere = -1;

  std::string source;  // The published name.
  int64_t source_rows;
  std::function<int64_t(int64_t)> row_of;  // For each of the weight's rows, or kElsewhere.
};

// Where the rows of `weight` come from, given which published matrices there are. Empty if it is
// published as it is.
std::vector<RowPick> HybridRowPicks(const ModelConfig& config, const std::string& weight,
                                    const std::function<bool(const std::string&)>& is_published);

// Empty if `weight`, which is a full Hugging Face name, is none of these, or the model no hybrid.
std::optional<Recipe> HybridRecipe(const PublishedTensors& tensors, const std::string& weight);

}  // namespace reprise
