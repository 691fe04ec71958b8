// Quantised weights of random bits, which reach codes and scales that no encoder would write.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/verify/rows.h"

namespace reprise {

// Only the F16 scales and offsets are controlled: they take either sign, and give the decoded
// values a root mean square of about `size`. With `fill`, all other bytes have that value.
WeightSource RandomBlocks(verify::Random& random, Shape shape, Encoding encoding, float size,
                          std::optional<uint8_t> fill = {});

}  // namespace reprise
