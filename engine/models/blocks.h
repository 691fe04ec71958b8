// The building blocks from which a family's file records its decoder layer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/checkpoint/config.h"
#include "engine/graph/recorder.h"

namespace reprise {

// A block with weights takes `name`, its module's Hugging Face name within the layer, and declares
// NAME.weight and, with `has_bias`, NAME.bias.
class Blocks {
 public:
  Blocks(Recorder& recorder, const ModelConfig& config, LayerKind kind = {})
      : recorder_(recorder), config_(config), kind_(kind) {}

  const ModelConfig& config() const { return config_; }
  // For ops that no block records.
  Recorder& recorder() { return recorder_; }

  // The value of one of the family's own settings. `key` must be in its FamilyFormat::settings.
  double Number(const std::string& key) const;
  bool Flag(const std::string& key) const { return Number(key) != 0; }

  // RMS norm over each run of `width` values: a whole row, or one head.
  SlotId Norm(std::string_view name, SlotId x, int64_t width);
  SlotId Linear(std::string_view name, SlotId x, Shape weight, bool has_bias);
  SlotId Add(SlotId a, SlotId b) { return recorder_.Add(a, b); }
  SlotId Scale(SlotId x, double factor) { return recorder_.Scale(x, static_cast<float>(factor)); }

  struct Qkv {
    SlotId query;  // [rows, query heads * head size]
    SlotId key;    // [rows, KV heads * head size]
    SlotId value;  // [rows, KV heads * head size]
  };
  Qkv ProjectQkv(std::string_view name, SlotId x, bool has_bias);
  // Rotary position embedding of each head, with the model's RoPE scaling.
  SlotId Rope(SlotId heads);
  // Writes the keys and values to the KV cache, attends to the cache (within the model's sliding
  // window, if any), and applies the output projection. Scores are scaled by `scale`, or by default
  // by 1 / sqrt(head size).
  SlotId Attend(std::string_view name, Qkv qkv, bool has_bias,
                std::optional<double> scale = std::nullopt);

  // down(silu(gate(x)) * up(x))
  SlotId GatedMlp(std::string_view name, SlotId x, bool has_bias);
  // A weighted sum of the GatedMlps of the experts that a router chooses for each row. In a layer
  // without experts, the one GatedMlp "mlp".
  SlotId ExpertsOrMlp(SlotId x);

 private:
  int64_t WidthOf(int64_t heads) const { return heads * config_.head_size; }

  Recorder& recorder_;
  const ModelConfig& config_;
  const LayerKind kind_;
};

}  // namespace reprise
