// Quantises one block of float weights. If a weight is not finite, neither is the block's scale.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/encodings/blocks.h"

namespace reprise {

block::Q8_0 QuantizeQ8_0(std::span<const float, block::Q8_0::kValues> values);
block::Q4_K QuantizeQ4_K(std::span<const float, block::Q4_K::kValues> values);
block::Fp8Block QuantizeFp8Block(std::span<const float, block::Fp8Block::kValues> values);

// Writes an E4M3 code for each value, and returns their scale.
float QuantizeFp8(std::span<const float> values, uint8_t* codes);

}  // namespace reprise
