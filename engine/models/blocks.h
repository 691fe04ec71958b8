// The pieces from which architectures are recorded.
#pragma once

#include <cstdint>
#include <string_view>

#include "engine/checkpoint/config.h"
#include "engine/graph/recorder.h"

namespace reprise {

// A block that has weights takes its module's name in the checkpoint, and declares them.
class Blocks {
 public:
  Blocks(Recorder& recorder, const ModelConfig& config) : recorder_(recorder), config_(config) {}

  const ModelConfig& config() const { return config_; }

  // RMS norm over each run of `width` values: a whole row, or one head.
  SlotId Norm(std::string_view name, SlotId x, int64_t width);
  SlotId Linear(std::string_view name, SlotId x, Shape weight, bool has_bias);
  SlotId Add(SlotId a, SlotId b) { return recorder_.Add(a, b); }

  struct Qkv {
    SlotId query;  // [rows, query heads * head size]
    SlotId key;    // [rows, KV heads * head size]
    SlotId value;  // Likewise.
  };
  Qkv ProjectQkv(std::string_view name, SlotId x, bool has_bias);
  SlotId Rope(SlotId heads);
  // Caches the rows' keys and values, attends to the cache within the model's sliding window, if it
  // has one, and projects back to hidden rows.
  SlotId Attend(std::string_view name, Qkv qkv, bool has_bias);

  // down(silu(gate(x)) * up(x))
  SlotId GatedMlp(std::string_view name, SlotId x, bool has_bias);

 private:
  int64_t WidthOf(int64_t heads) const { return heads * config_.head_size; }

  Recorder& recorder_;
  const ModelConfig& config_;
};

}  // namespace reprise
