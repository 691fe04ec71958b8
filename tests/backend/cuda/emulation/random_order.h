// The seeded random order in which blocks, warps and lanes run.
#pragma once

#include <cstdint>
#include <iterator>
#include <utility>

#include "kernels/sampling.h"

namespace reprise::emulation {

class RandomOrder {
 public:
  explicit RandomOrder(uint64_t seed) : state_(MixBits(seed)) {}

  uint32_t Below(uint32_t count) { return (MixBits(state_++) >> 32) * count >> 32; }

  template <typename Items>
  void Shuffle(Items& items) {
    for (auto count = std::size(items); count > 1; --count) {
      std::swap(items[count - 1], items[Below(count)]);
    }
  }

 private:
  uint64_t state_;
};

}  // namespace reprise::emulation
