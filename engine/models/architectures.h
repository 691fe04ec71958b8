// An architecture is its decoder layer: a function from hidden rows to hidden rows.
#pragma once

#include <array>
#include <string_view>

#include "engine/models/blocks.h"

namespace reprise {

SlotId LlamaLayer(Blocks& b, SlotId x);
SlotId Qwen3Layer(Blocks& b, SlotId x);

struct Architecture {
  std::string_view name;  // config.json's model_type.
  SlotId (*layer)(Blocks& b, SlotId x);
};

inline constexpr std::array kArchitectures = {
    Architecture{"llama", LlamaLayer},
    Architecture{"qwen3", Qwen3Layer},
};

}  // namespace reprise
