#include "engine/checkpoint/hybrid_tensors.h"

#include <cmath>

#include "engine/base/status.h"
#include "engine/checkpoint/weight_views.h"

namespace reprise {
namespace {

using Values = std::vector<float>;
using WeightOr = absl::StatusOr<WeightSource>;

Recipe RowsOf(const PublishedTensors& tensors, const RowPick& pick) {
  return {{pick.source}, [pick, &tensors](Shape shape) -> WeightOr {
            ASSIGN_OR_RETURN(const WeightSource all,
                             tensors.Find(pick.source, {pick.source_rows, shape.width}));
            return PickedRows(all, shape.rows, pick.row_of);
          }};
}

// A vector made from the vector `source`, which is as wide.
Recipe ValuesOf(const PublishedTensors& tensors, const std::string& source,
                const std::function<float(const Values&, int64_t)>& value_of) {
  return {{source}, [=, &tensors](Shape shape) -> WeightOr {
            ASSIGN_OR_RETURN(const WeightSource stored, tensors.Find(source, shape));
            return DerivedVector(stored, shape.width, value_of);
          }};
}

// Files hold each channel's taps together. A folder's tensor has a middle dimension of 1.
WeightOr FindTaps(const PublishedTensors& tensors, const std::string& source, Shape shape) {
  const int channels = shape.width / kConvolutionTaps;
  const std::string name = tensors.StoredName(source);
  ASSIGN_OR_RETURN(const StoredTensor tensor, tensors.stored().Get(name));
  const bool is_flat = tensor.dimensions.size() == 2;
  ASSIGN_OR_RETURN(
      const WeightSource stored,
      tensors.stored().Find(name, {channels, kConvolutionTaps}, is_flat ? 0 : channels));
  return DerivedVector(stored, shape.width, [channels](const Values& taps, int64_t i) {
    return taps[i % channels * kConvolutionTaps + i / channels];
  });
}

WeightOr StackGates(const PublishedTensors& tensors, const std::vector<std::string>& sources,
                    Shape shape) {
  const Shape each = {shape.rows / 2, shape.width};
  ASSIGN_OR_RETURN(const WeightSource b, tensors.Find(sources[0], each));
  ASSIGN_OR_RETURN(const WeightSource a, tensors.Find(sources[1], each));
  if (a.encoding == b.encoding && !a.column_order && !b.column_order) return Stacked({b, a});
  return Stacked({Converted(b, Encoding::kF32), Converted(a, Encoding::kF32)});
}

// Qwen3-Next stores a block of rows for each key head, and each block has its share of several
// parts, which are `shares` rows long. Returns where the parts' rows are, taken part by part.
int64_t RowInBlocks(int64_t row, int key_heads, const std::vector<int>& shares) {
  int block = 0;
  for (const int share : shares) block += share;
  int start = 0;
  for (const int share : shares) {
    if (row < int64_t{key_heads} * share) return row / share * block + start + row % share;
    row -= int64_t{key_heads} * share;
    start += share;
  }
  return -1;
}

std::vector<RowPick> DeltaNetPicks(const DeltaNetHeads& heads, const std::string& layer,
                                   std::string_view name,
                                   const std::function<bool(const std::string&)>& is_published) {
  const std::string module = layer + "linear_attn.";
  const bool is_z = name == "linear_attn.in_proj_z.weight";
  if (const std::string qkvz = module + "in_proj_qkvz.weight";
      (is_z || name == "linear_attn.in_proj_qkv.weight") && is_published(qkvz)) {
    const int values = heads.group() * kDeltaHeadSize;
    return {
        {qkvz, heads.channels() + heads.out_width(),
         [=, shares = std::vector{kDeltaHeadSize, kDeltaHeadSize, values, values}](int64_t row) {
           return RowInBlocks(is_z ? heads.channels() + row : row, heads.key_heads, shares);
         }}};
  }
  if (name != kDeltaGatesTensor) return {};
  if (const std::string ba = module + "in_proj_ba.weight"; is_published(ba)) {
    return {{ba, heads.gates(), [=](int64_t row) {
               return RowInBlocks(row, heads.key_heads, {heads.group(), heads.group()});
             }}};
  }
  const int64_t half = heads.value_heads;
  return {{module + "in_proj_b.weight", half,
           [=](int64_t row) { return row < half ? row : RowPick::kElsewhere; }},
          {module + "in_proj_a.weight", half,
           [=](int64_t row) { return row < half ? RowPick::kElsewhere : row - half; }}};
}

std::optional<Recipe> DeltaNetVectorRecipe(const PublishedTensors& tensors,
                                           const std::string& layer, std::string_view name) {
  const std::string module = layer + "linear_attn.";
  if (name == kTapsTensor) {
    const std::string source = module + "conv1d.weight";
    return Recipe{{source}, std::bind_front(FindTaps, std::cref(tensors), source)};
  }
  // A GGUF file has the rates themselves.
  if (name == kDecayRatesTensor && !tensors.Has(layer + kDecayRatesTensor)) {
    return ValuesOf(tensors, module + "A_log",
                    [](const Values& logs, int64_t i) { return -std::exp(logs[i]); });
  }
  return std::nullopt;
}

// Where a file has value `i` of a reordered head.
int64_t StoredIndex(int64_t i, int head_size, int rotated_size) {
  const int half = head_size / 2, pairs = rotated_size / 2;
  if (i < pairs || i >= half + pairs) return i;
  return i < half ? i + pairs : i - half + pairs;
}

int RotatedSizeOf(const ModelConfig& config) {
  return config.rope.rotated_size > 0 ? config.rope.rotated_size : config.head_size;
}

std::vector<RowPick> AttentionPicks(const ModelConfig& config, const std::string& layer,
                                    std::string_view name) {
  const int size = config.head_size, rotated = RotatedSizeOf(config);
  const auto reordered = [=](int64_t row) { return StoredIndex(row % size, size, rotated); };
  // For each head, q_proj has the query's rows and then the gate's.
  const std::string queries = layer + "self_attn.q_proj.weight";
  const int64_t query_rows = int64_t{2} * config.query_heads * size;
  if (name == "self_attn.q_proj.weight") {
    return {
        {queries, query_rows, [=](int64_t row) { return row / size * 2 * size + reordered(row); }}};
  }
  if (name == kOutputGateTensor) {
    return {{queries, query_rows,
             [=](int64_t row) { return (row / size * 2 + 1) * size + row % size; }}};
  }
  if (name != "self_attn.k_proj.weight") return {};
  return {{Cat(layer, name), int64_t{config.kv_heads} * size,
           [=](int64_t row) { return row / size * size + reordered(row); }}};
}

Recipe HeadNormRecipe(const PublishedTensors& tensors, const std::string& weight) {
  const ModelConfig& config = tensors.config();
  const int size = config.head_size, rotated = RotatedSizeOf(config);
  // YaRN's factor applies only to the rotated values, so it cannot be part of attention's scale.
  const bool scales = config.rope.yarn && config.rope.rotated_size > 0;
  const float factor = scales ? config.rope.yarn->attention_factor : 1;
  return ValuesOf(tensors, weight, [=](const Values& weights, int64_t i) {
    const int64_t stored = StoredIndex(i, size, rotated);
    return weights[stored] * (stored < rotated ? factor : 1);
  });
}

}  // namespace

std::vector<RowPick> HybridRowPicks(const ModelConfig& config, const std::string& weight,
                                    const std::function<bool(const std::string&)>& is_published) {
  if (!config.delta_net) return {};
  if (const size_t start = weight.find("linear_attn."); start != weight.npos) {
    return DeltaNetPicks(*config.delta_net, weight.substr(0, start), weight.substr(start),
                         is_published);
  }
  const size_t start = weight.find("self_attn.");
  if (start == weight.npos) return {};
  return AttentionPicks(config, weight.substr(0, start), weight.substr(start));
}

std::optional<Recipe> HybridRecipe(const PublishedTensors& tensors, const std::string& weight) {
  if (!tensors.config().delta_net) return std::nullopt;
  const std::vector<RowPick> picks = HybridRowPicks(
      tensors.config(), weight, [&](const std::string& name) { return tensors.Has(name); });
  if (picks.size() == 1) return RowsOf(tensors, picks[0]);
  if (picks.size() == 2) {
    const std::vector sources = {picks[0].source, picks[1].source};
    return Recipe{sources, std::bind_front(StackGates, std::cref(tensors), sources)};
  }
  if (weight.ends_with("self_attn.q_norm.weight") || weight.ends_with("self_attn.k_norm.weight")) {
    return HeadNormRecipe(tensors, weight);
  }
  const size_t start = weight.find("linear_attn.");
  if (start == weight.npos) return std::nullopt;
  return DeltaNetVectorRecipe(tensors, weight.substr(0, start), weight.substr(start));
}

}  // namespace reprise
