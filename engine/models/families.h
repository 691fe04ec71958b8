// An architecture is its decoder layer: a function from hidden rows to hidden rows.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "engine/checkpoint/family_format.h"
#include "engine/models/blocks.h"

namespace reprise {

SlotId LlamaLayer(Blocks& b, SlotId x);
SlotId MistralLayer(Blocks& b, SlotId x);
SlotId Qwen2Layer(Blocks& b, SlotId x);
SlotId Qwen3Layer(Blocks& b, SlotId x);

struct Architecture {
  std::string_view name;  // config.json's model_type.
  SlotId (*layer)(Blocks& b, SlotId x);
};

inline constexpr std::array kArchitectures = {
    Architecture{"llama", LlamaLayer},
    Architecture{"mistral", MistralLayer},
    Architecture{"qwen2", Qwen2Layer},
    Architecture{"qwen3", Qwen3Layer},
};

static_assert(std::ranges::equal(kArchitectures, kFamilies, {}, &Architecture::name, &Family::name),
              "each family has a layer, in the same order");

}  // namespace reprise
