// The instructions that the lanes of a warp execute together.
#pragma once

#include <cstdint>

namespace reprise::emulation {

inline constexpr int kLanes = 32;

// Every lane's operands for an instruction, and then its results. Lane 4r + c is at [c][r], which
// makes a column of an mma fragment one vector.
struct alignas(64) Registers {
  uint32_t& Of(int lane, int index) { return words[index][lane % 4][lane / 4]; }

  uint32_t words[10][4][8];
};

// An instruction that all the lanes of a warp must reach together.
struct SyncPoint {
  const char* name;
  void (*perform)(Registers&) = nullptr;  // Null if the Block handles it, as for a barrier.
};

// A shuffle replaces registers 0 and 1 by those of the lane that kSourceLaneRegister names.
inline constexpr int kSourceLaneRegister = 2;
extern const SyncPoint kShuffle;
extern const SyncPoint kSyncWarp;  // Changes no register.

// Register 0 has an offset in shared memory. The tiles come back in registers 0 to 3.
extern const SyncPoint kLoadTiles, kLoadTilesTransposed;

// An mma adds its 16 products from left to right, and then adds their total to the sum. Real tensor
// cores round differently, so a card gives other bits, but the emulation is equally sensitive to
// the order of steps.
inline constexpr int kMmaDepth = 16;
inline constexpr int kSumRegisters = 0, kARegisters = 4, kBRegisters = 8;
extern const SyncPoint kMultiplyBf16, kMultiplyF16;

}  // namespace reprise::emulation
