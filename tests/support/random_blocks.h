// Quantised weights of random bits, which reach codes and scales that no encoder would write.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/verify/rows.h"

namespace reprise {

// Only the F16 fields are tamed. They take either sign, and give the values a root mean square of
// about `size`. With `fill`, every other byte is that one.
WeightSource RandomBlocks(verify::Random& random, Shape shape, Encoding encoding, float size,
                          std::optional<uint8_t> fill = {});

}  // namespace reprise
