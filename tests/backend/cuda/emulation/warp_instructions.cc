#include "tests/backend/cuda/emulation/warp_instructions.h"

#include <cstring>

#include "tests/backend/cuda/emulation/block.h"

namespace reprise::emulation {
namespace {

using Words = uint32_t __attribute__((vector_size(32)));
using Integers = int32_t __attribute__((vector_size(32)));
using Floats = float __attribute__((vector_size(32)));

void Shuffle(Registers& registers) {
  uint32_t values[kLanes][2];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 2; ++i) values[lane][i] = registers.Of(lane, i);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t source = registers.Of(lane, kSourceLaneRegister);
    for (int i = 0; i < 2; ++i) registers.Of(lane, i) = values[source][i];
  }
}

template <bool kTransposed>
void LoadTiles(Registers& registers) {
  const std::byte* shared = Block::running().shared();
  uint16_t tiles[4][8][8];
#pragma GCC unroll 32
  for (int lane = 0; lane < kLanes; ++lane) {
    std::memcpy(tiles[lane / 8][lane % 8], shared + registers.Of(lane, 0), sizeof tiles[0][0]);
  }
  for (int i = 0; i < 4; ++i) {
#pragma GCC unroll 32
    for (int lane = 0; lane < kLanes; ++lane) {
      const int r = lane / 4;
      const int c = lane % 4 * 2;
      if constexpr (kTransposed) {
        registers.Of(lane, i) = tiles[i][c][r] | uint32_t{tiles[i][c + 1][r]} << 16;
      } else {
        std::memcpy(&registers.Of(lane, i), &tiles[i][r][c], sizeof(uint32_t));
      }
    }
  }
}

// Converts the 16-bit values in the high halves of `bits` to floats.
[[gnu::always_inline]] inline void Widen(bool is_bf16, const Words& bits, Floats& values) {
  if (is_bf16) {
    values = reinterpret_cast<Floats>(bits);
    return;
  }
  const auto magnitude = reinterpret_cast<Integers>(bits >> 16 & 0x7fff);
  const Integers normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224 << 23 : 112 << 23);
  const auto subnormal =
      reinterpret_cast<Integers>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
  values = reinterpret_cast<Floats>(
      reinterpret_cast<Words>(magnitude < 0x400 ? subnormal : normal) | (bits & 0x80000000));
}

// Makes terms[k] the k-th term of eight rows of A or columns of B, from two registers.
[[gnu::always_inline]] inline void Unpack(bool is_bf16, const Registers& registers, int first,
                                          int second, Floats (&terms)[kMmaDepth]) {
#pragma GCC unroll 8
  for (int k = 0; k < kMmaDepth; k += 2) {
    Words pairs;
    std::memcpy(&pairs, registers.words[k < 8 ? first : second][k % 8 / 2], sizeof pairs);
    Widen(is_bf16, pairs << 16, terms[k]);
    Widen(is_bf16, pairs & 0xffff0000, terms[k + 1]);
  }
}

[[gnu::target_clones("avx2", "default")]] void Multiply(bool is_bf16, Registers& registers) {
  Floats a[2][kMmaDepth];
  Floats b[kMmaDepth];
  Unpack(is_bf16, registers, kARegisters, kARegisters + 2, a[0]);
  Unpack(is_bf16, registers, kARegisters + 1, kARegisters + 3, a[1]);
  Unpack(is_bf16, registers, kBRegisters, kBRegisters + 1, b);
  for (int half = 0; half < 2; ++half) {
    Floats totals[8] = {};
    for (int k = 0; k < kMmaDepth; ++k) {
#pragma GCC unroll 8
      for (int column = 0; column < 8; ++column) totals[column] += a[half][k] * b[k][column];
    }
#pragma GCC unroll 8
    for (int column = 0; column < 8; ++column) {
      uint32_t* words = registers.words[kSumRegisters + 2 * half + column % 2][column / 2];
      Floats sums;
      std::memcpy(&sums, words, sizeof sums);
      sums += totals[column];
      std::memcpy(words, &sums, sizeof sums);
    }
  }
}

}  // namespace

const SyncPoint kSyncWarp = {"__syncwarp", [](Registers&) {}};
const SyncPoint kShuffle = {"a shuffle", Shuffle};
const SyncPoint kLoadTiles = {"ldmatrix", LoadTiles<false>};
const SyncPoint kLoadTilesTransposed = {"ldmatrix.trans", LoadTiles<true>};
const SyncPoint kMultiplyBf16 = {"a BF16 mma", [](Registers& all) { Multiply(true, all); }};
const SyncPoint kMultiplyF16 = {"an F16 mma", [](Registers& all) { Multiply(false, all); }};

}  // namespace reprise::emulation
