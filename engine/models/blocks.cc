#include "engine/models/blocks.h"

#include <cmath>
#include <optional>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/checkpoint/expert_tensors.h"
#include "engine/checkpoint/hybrid_tensors.h"
#include "engine/models/rope.h"

namespace reprise {

double Blocks::Number(const std::string& key) const {
  const auto family_setting = config_.family_settings.find(key);
  REPRISE_CHECK(family_setting != config_.family_settings.end());
  return family_setting->second;
}

SlotId Blocks::Norm(std::string_view name, SlotId x, int64_t width) {
  return recorder_.RmsNorm(x, recorder_.Vector(Cat(name, ".weight"), width), config_.norm_epsilon);
}

SlotId Blocks::NormWithoutWeight(SlotId x, int64_t width) {
  return recorder_.RmsNorm(x, Computed(Cat("ones_", width), std::vector(width, 1.0F)),
                           config_.norm_epsilon);
}

SlotId Blocks::Linear(std::string_view name, SlotId x, Shape weight, bool has_bias) {
  const std::string tensor = Cat(name, ".weight");
  const SlotId matrix = recorder_.Matrix(tensor, weight.rows, weight.width);
  return recorder_.Linear(x, matrix, BiasOf(tensor, weight.rows, has_bias));
}

SlotId Blocks::ProjectHeads(std::string_view name, SlotId x, int heads, bool has_bias) {
  return Linear(name, x, {WidthOf(heads), config_.hidden_size}, has_bias);
}

Blocks::Qkv Blocks::ProjectQkv(std::string_view name, SlotId x, bool has_bias) {
  return {ProjectHeads(Cat(name, ".q_proj"), x, config_.query_heads, has_bias),
          ProjectHeads(Cat(name, ".k_proj"), x, config_.kv_heads, has_bias),
          ProjectHeads(Cat(name, ".v_proj"), x, config_.kv_heads, has_bias)};
}

SlotId Blocks::Rope(SlotId heads) {
  const bool has_own = kind_.slides && config_.sliding_heads;
  return recorder_.Rope(heads, Computed(has_own ? "sliding_rope" : "rope",
                                        RopeFrequencies(config_.rope, config_.head_size)));
}

SlotId Blocks::Attend(std::string_view name, Qkv qkv, bool has_bias, std::optional<double> scale,
                      std::optional<SlotId> sinks) {
  recorder_.KvWrite(qkv.key, qkv.value, KvPool(), config_.sliding_window);
  return AttendToCache(name, qkv.query, has_bias, scale, sinks);
}

SlotId Blocks::AttendWithGate(std::string_view name, Qkv qkv, SlotId x) {
  recorder_.KvWrite(qkv.key, qkv.value, KvPool(), config_.sliding_window);
  const SlotId heads = Attention(qkv.query, std::nullopt, std::nullopt);
  // Recorded after attention, so that the next op can take each matmul's sums where they lie.
  const SlotId gate = recorder_.Linear(
      x, recorder_.Matrix(kOutputGateTensor, WidthOf(config_.query_heads), config_.hidden_size));
  return ProjectOutput(name, recorder_.SigmoidGate(gate, heads), /*has_bias=*/false);
}

SlotId Blocks::AttendToCache(std::string_view name, SlotId query, bool has_bias,
                             std::optional<double> scale, std::optional<SlotId> sinks) {
  return ProjectOutput(name, Attention(query, scale, sinks), has_bias);
}

SlotId Blocks::Attention(SlotId query, std::optional<double> scale, std::optional<SlotId> sinks) {
  // YaRN multiplies both queries and keys by its factor, so their products get its square. Heads
  // that are partly rotated have the factor in their norms instead (hybrid_tensors.h).
  const std::optional<YarnRopeScaling>& yarn = config_.rope.yarn;
  const double yarn_scale =
      yarn && config_.rope.rotated_size == 0 ? std::pow(yarn->attention_factor, 2) : 1;
  const float factor = scale ? yarn_scale * *scale : yarn_scale / std::sqrt(config_.head_size);
  // A drafting layer's row needs the hidden row before it, so position 0 has no key.
  return recorder_.Attention(query, KvPool(), factor, config_.sliding_window, sinks,
                             kind_.drafts ? 1 : 0);
}

SlotId Blocks::ProjectOutput(std::string_view name, SlotId heads, bool has_bias) {
  return Linear(Cat(name, ".o_proj"), heads, {config_.hidden_size, WidthOf(config_.query_heads)},
                has_bias);
}

SlotId Blocks::GatedMlp(std::string_view name, SlotId x, bool has_bias, const Gating& gating) {
  return MlpOfSize(config_.mlp_size, name, x, has_bias, gating);
}

SlotId Blocks::MlpOfSize(int size, std::string_view name, SlotId x, bool has_bias,
                         const Gating& gating) {
  const Shape widen{size, config_.hidden_size};
  const Shape narrow{config_.hidden_size, size};
  const SlotId gate = Linear(Cat(name, ".gate_proj"), x, widen, has_bias);
  const SlotId up = Linear(Cat(name, ".up_proj"), x, widen, has_bias);
  return Linear(Cat(name, ".down_proj"), recorder_.Gate(gate, up, gating), narrow, has_bias);
}

SlotId Blocks::Route(SlotId x, bool has_bias, std::optional<SlotId> scales) {
  const int count = config_.experts.count;
  const SlotId router = recorder_.Matrix(kRouterTensor, count, config_.hidden_size);
  const SlotId logits = recorder_.Linear(x, router, BiasOf(kRouterTensor, count, has_bias));
  return recorder_.Route(logits, config_.experts.chosen, config_.experts.normalize, scales);
}

SlotId Blocks::Experts(SlotId x, SlotId routes, bool has_bias, const Gating& gating) {
  const auto project = [&](const char* name, SlotId input, Shape each) {
    const int64_t rows = config_.experts.count * each.rows;
    const SlotId weights = recorder_.Matrix(name, rows, each.width);
    return recorder_.ExpertLinear(input, weights, routes, BiasOf(name, rows, has_bias));
  };
  const Shape widen{config_.experts.mlp_size, config_.hidden_size};
  const Shape narrow{config_.hidden_size, config_.experts.mlp_size};
  const SlotId gate = project(kExpertGatesTensor, x, widen);
  const SlotId gated = recorder_.Gate(gate, project(kExpertUpsTensor, x, widen), gating);
  return recorder_.Combine(project(kExpertDownsTensor, gated, narrow), routes);
}

SlotId Blocks::ExpertsOrMlp(SlotId x) {
  if (!kind_.has_experts) return GatedMlp("mlp", x, /*has_bias=*/false);
  const int shared_size = config_.experts.shared_mlp_size;
  if (shared_size == 0) return Experts(x, Route(x, /*has_bias=*/false), /*has_bias=*/false);
  // Recorded next to the router, so that the two share a matmul.
  const SlotId gate =
      Linear("mlp.shared_expert_gate", x, {1, config_.hidden_size}, /*has_bias=*/false);
  const SlotId routed = Experts(x, Route(x, /*has_bias=*/false), /*has_bias=*/false);
  const SlotId shared = MlpOfSize(shared_size, "mlp.shared_expert", x, /*has_bias=*/false, {});
  return Add(routed, recorder_.SigmoidGate(gate, shared));
}

SlotId Blocks::Computed(std::string_view name, std::vector<float> values) {
  const std::string full_name = Cat(kComputedPrefix, name);
  return recorder_.Vector(full_name, std::ssize(computed_[full_name] = std::move(values)));
}

std::optional<SlotId> Blocks::BiasOf(std::string_view weight, int64_t width, bool has_bias) {
  if (!has_bias) return std::nullopt;
  return recorder_.Vector(Cat(weight.substr(0, weight.rfind('.')), ".bias"), width);
}

}  // namespace reprise
