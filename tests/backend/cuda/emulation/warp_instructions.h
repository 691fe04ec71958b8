// The instructions that the lanes of a warp execute together.
#pragma once

#include <cstdint>

namespace reprise::emulation {

inline constexpr int kLanes = 32;

// Every lane's operands, and then its results. Lane 4r + c is at [c][r], which makes a column of
// an mma fragment one vector.
struct alignas(64) Registers {
  uint32_t& Of(int lane, int index) { return words[index][lane % 4][lane / 4]; }

  uint32_t words[10][4][8];
};

// A place that all the lanes of a warp must come to.
struct Meeting {
  const char* name;
  void (*perform)(Registers&) = nullptr;  // Null if the meeting concerns the whole block.
};

// Registers 0 and 1 become those of the lane that this register names.
inline constexpr int kSourceLaneRegister = 2;
extern const Meeting kShuffle;

// Register 0 has an offset in shared memory. The tiles come back in registers 0 to 3.
extern const Meeting kLoadTiles, kLoadTilesTransposed;

// The 16 products for a sum are added from left to right, and their total is added to the sum.
// Tensor cores round otherwise, so a card gives other bits, but this is as sensitive to order.
inline constexpr int kMmaDepth = 16;
inline constexpr int kSumRegisters = 0, kARegisters = 4, kBRegisters = 8;
extern const Meeting kMultiplyBf16, kMultiplyF16;

}  // namespace reprise::emulation
