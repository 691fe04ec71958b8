// SafetensorsOf, which model_folder.h declares.
#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/checkpoint/hybrid_tensors.h"
#include "engine/checkpoint/layer_shares.h"
#include "engine/checkpoint/random.h"
#include "engine/models/blocks.h"
#include "tests/support/model_folder.h"

namespace reprise {
namespace {

using Values = std::vector<uint16_t>;

struct Tensor {
  std::vector<int64_t> dimensions;
  Values values;
};
using Tensors = std::map<std::string, Tensor>;

Values ValuesOf(const WeightSource& source) {
  Values values(source.shape.rows * source.shape.width);
  REPRISE_CHECK(
      source.read(0, source.shape.rows, reinterpret_cast<std::byte*>(values.data())).ok());
  return values;
}

// Takes `run` values from each of `parts` in turn, until all are used.
Values Interleaved(const std::vector<Values>& parts, size_t run) {
  Values all;
  for (size_t first = 0; first < parts[0].size(); first += run) {
    for (const Values& part : parts) all.insert(all.end(), &part[first], &part[first] + run);
  }
  return all;
}

// Swaps the last two of three dimensions.
Tensor Transposed(const Tensor& tensor) {
  const int64_t rows = tensor.dimensions[1], width = tensor.dimensions[2];
  Tensor result = {{tensor.dimensions[0], width, rows}, tensor.values};
  for (int64_t i = 0; i < std::ssize(tensor.values); ++i) {
    result.values[i - i % (rows * width) + i % width * rows + i / width % rows] = tensor.values[i];
  }
  return result;
}

// Publishes one weight of the experts. The up projection's may go into the gate's tensor.
void AddExperts(const RecordedModel& model, const std::string& name, Tensors& tensors) {
  const std::string& family = model.config.architecture;
  const int64_t experts = model.config.experts.count;
  const WeightSource& source = model.weights.at(name).source;
  const bool is_bias = name.ends_with(".bias");
  const int64_t width = is_bias ? 1 : source.shape.width;
  Values values = ValuesOf(source);
  int64_t rows = std::ssize(values) / width / experts;
  if (family == "qwen3_moe" || family == "mixtral" || family == "qwen3_next") {
    for (int64_t expert = 0; expert < experts; ++expert) {
      const auto first = values.begin() + expert * rows * width;
      tensors[absl::StrReplaceAll(name, {{".experts.", Cat(".experts.", expert, ".")}})] = {
          {rows, width}, {first, first + rows * width}};
    }
    return;
  }
  if (name.find("up_proj") != name.npos) return;
  if (const std::string up = absl::StrReplaceAll(name, {{"gate_proj", "up_proj"}}); up != name) {
    values = Interleaved({values, ValuesOf(model.weights.at(up).source)},
                         family == "gpt_oss" ? width : rows * width);
    rows *= 2;
  }
  Tensor& tensor = tensors[absl::StrReplaceAll(
      name, {{"gate_proj", "gate_up_proj"}, {".weight", ""}, {".bias", "_bias"}})];
  tensor = {{experts, rows, width}, values};
  if (is_bias) {
    tensor.dimensions.pop_back();
  } else if (family == "gpt_oss") {
    tensor = Transposed(tensor);
  }
}

// Joins the layers' shares of a matrix.
Tensor WholeOf(const RecordedModel& model, const char* share, bool by_columns) {
  const int64_t layers = model.config.layers;
  std::vector<Values> parts(layers);
  Shape shape;
  for (int layer = 0; layer < layers; ++layer) {
    const WeightSource& source = model.weights.at(Cat("model.layers.", layer, ".", share)).source;
    parts[layer] = ValuesOf(source);
    shape = source.shape;
  }
  if (by_columns) return {{shape.rows, layers * shape.width}, Interleaved(parts, shape.width)};
  return {{layers * shape.rows, shape.width}, Interleaved(parts, parts[0].size())};
}

Tensors TensorsOf(const RecordedModel& model) {
  Tensors tensors;
  for (const auto& [name, weight] : model.weights) {
    const auto [rows, width] = weight.source.shape;
    if (name.starts_with(kComputedPrefix)) continue;
    if (name.find(".experts.") != name.npos) {
      AddExperts(model, name, tensors);
    } else if (name.ends_with(kLayerEmbeddingTensor)) {
      tensors[Cat("model.", kLayerEmbeddingTensor)] = WholeOf(model, kLayerEmbeddingTensor, true);
    } else if (name.ends_with(kLayerProjectionTensor)) {
      tensors[Cat("model.", kLayerProjectionTensor)] =
          WholeOf(model, kLayerProjectionTensor, false);
    } else {
      tensors[name] = {
          weight.kind == SlotKind::kMatrix ? std::vector{rows, width} : std::vector{width},
          ValuesOf(weight.source)};
    }
  }
  return tensors;
}

// Replaces the weights of a hybrid model that no file holds as they are.
void DrawHybridTensors(const ModelConfig& config, const DeltaNetHeads& heads,
                       const TensorFinder& draw, Tensors& tensors) {
  const int64_t hidden = config.hidden_size;
  for (int layer = 0; layer < config.layers; ++layer) {
    const std::string prefix = Cat("model.layers.", layer, ".");
    const auto add = [&](const char* name, const std::vector<int64_t>& dimensions) {
      const Shape shape = {dimensions.size() > 1 ? dimensions[0] : 1, dimensions.back()};
      tensors[prefix + name] = {dimensions, ValuesOf(draw(prefix + name, shape).value())};
    };
    for (const char* name :
         {kDeltaGatesTensor, kTapsTensor, kDecayRatesTensor, kOutputGateTensor}) {
      tensors.erase(prefix + name);
    }
    if (!config.KindOf(layer).is_recurrent) {
      add("self_attn.q_proj.weight", {int64_t{2} * config.query_heads * config.head_size, hidden});
      continue;
    }
    add("linear_attn.conv1d.weight", {heads.channels(), 1, kConvolutionTaps});
    add("linear_attn.A_log", {heads.value_heads});
    if (config.architecture == "qwen3_next") {
      tensors.erase(prefix + "linear_attn.in_proj_qkv.weight");
      tensors.erase(prefix + "linear_attn.in_proj_z.weight");
      add("linear_attn.in_proj_qkvz.weight", {heads.channels() + heads.out_width(), hidden});
      add("linear_attn.in_proj_ba.weight", {heads.gates(), hidden});
    } else {
      add("linear_attn.in_proj_b.weight", {heads.value_heads, hidden});
      add("linear_attn.in_proj_a.weight", {heads.value_heads, hidden});
    }
  }
}

// A hybrid's folder has a layer that drafts, which is shaped like its first layer with attention.
void DrawDraftingLayer(const ModelConfig& config, const TensorFinder& draw, Tensors& tensors) {
  const auto add = [&](const std::string& name, const std::vector<int64_t>& dimensions) {
    const int64_t rows =
        std::reduce(dimensions.begin(), dimensions.end() - 1, int64_t{1}, std::multiplies());
    tensors[name] = {dimensions, ValuesOf(draw(name, {rows, dimensions.back()}).value())};
  };
  const std::string layer =
      Cat("model.layers.", *std::ranges::min_element(config.full_layers), ".");
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(layer))
      add("mtp.layers.0." + name.substr(layer.size()), tensor.dimensions);
  }
  const int64_t hidden = config.hidden_size;
  add("mtp.fc.weight", {hidden, 2 * hidden});
  for (const char* norm : {"pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"})
    add(Cat("mtp.", norm, ".weight"), {hidden});
}

std::string PublishedName(const std::string& family, const std::string& name) {
  if (family == "granitemoe") {
    return absl::StrReplaceAll(
        name, {{"mlp.gate.", "block_sparse_moe.router.layer."},
               {"mlp.experts.gate_up_proj", "block_sparse_moe.input_linear.weight"},
               {"mlp.experts.down_proj", "block_sparse_moe.output_linear.weight"}});
  }
  if (family == "mixtral") {
    return absl::StrReplaceAll(
        name,
        {{"mlp", "block_sparse_moe"}, {"gate_proj", "w1"}, {"down_proj", "w2"}, {"up_proj", "w3"}});
  }
  if (family == "gpt_oss") return absl::StrReplaceAll(name, {{"mlp.gate.", "mlp.router."}});
  if (family != "gemma4_text") return name;
  return absl::StrReplaceAll(name, {{"mlp.gate.", "router.proj."}, {"mlp.experts.", "experts."}});
}

}  // namespace

std::string SafetensorsOf(const RecordedModel& model, std::string_view text_prefix,
                          const TensorFinder& draw) {
  Tensors tensors = TensorsOf(model);
  if (const ModelConfig& config = model.config; config.delta_net) {
    const TensorFinder finder = draw ? draw : RandomCheckpoint(config, Encoding::kBf16).find_tensor;
    DrawHybridTensors(config, *config.delta_net, finder, tensors);
    DrawDraftingLayer(config, finder, tensors);
  }
  if (!text_prefix.empty()) tensors["vision_tower.patch_embedding.weight"] = {{2, 1}, {1, 2}};
  std::string header;
  std::string data;
  for (const auto& [own_name, tensor] : tensors) {
    std::string name = PublishedName(model.config.architecture, own_name);
    if (!text_prefix.empty() && name.starts_with("model.")) name.replace(0, 6, text_prefix);
    const size_t start = data.size();
    data.append(reinterpret_cast<const char*>(tensor.values.data()), 2 * tensor.values.size());
    header += Cat(header.empty() ? "{\"" : ", \"", name, R"(": {"dtype": "BF16", "shape": [)",
                  absl::StrJoin(tensor.dimensions, ", "), R"(], "data_offsets": [)", start, ", ",
                  data.size(), "]}");
  }
  header += "}";
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

}  // namespace reprise
