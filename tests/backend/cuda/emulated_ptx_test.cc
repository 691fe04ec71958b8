// Checks the host versions of the PTX wrappers against the PTX ISA document. The layouts here are
// written from that document's formulas, and share no code with the emulation or the kernels.
#include <cmath>
#include <utility>
#include <vector>

#include "tests/backend/cuda/emulated_test.h"

namespace reprise::emulation {
namespace {

using EmulatedPtxTest = KernelTest;

struct Place {
  int row;
  int column;
};

// "Matrix Fragments for mma.m16n8k16 with floating point type": where element i of a lane lies.
Place PlaceInA(int lane, int i) {
  const int group = lane >> 2;
  return {i < 2 || (i >= 4 && i < 6) ? group : group + 8, lane % 4 * 2 + (i & 1) + (i < 4 ? 0 : 8)};
}
Place PlaceInB(int lane, int i) { return {lane % 4 * 2 + (i & 1) + (i < 2 ? 0 : 8), lane >> 2}; }
Place PlaceInC(int lane, int i) { return {(lane >> 2) + (i < 2 ? 0 : 8), lane % 4 * 2 + (i & 1)}; }

struct Matrices {
  uint16_t a[16][16];
  uint16_t b[16][8];
  float c[16][8];
};

template <Encoding kType>
void MultiplyKernel(uint32_t* words) {
  Matrices& m = *reinterpret_cast<Matrices*>(words);
  const int lane = threadIdx.x;
  uint32_t a[4] = {};
  uint32_t b[2] = {};
  float c[4];
  for (int i = 0; i < 8; ++i) {
    a[i / 2] |= uint32_t{m.a[PlaceInA(lane, i).row][PlaceInA(lane, i).column]} << (i % 2 * 16);
  }
  for (int i = 0; i < 4; ++i) {
    b[i / 2] |= uint32_t{m.b[PlaceInB(lane, i).row][PlaceInB(lane, i).column]} << (i % 2 * 16);
    c[i] = m.c[PlaceInC(lane, i).row][PlaceInC(lane, i).column];
  }
  cuda::MultiplyTiles<kType>(c, a, b[0], b[1]);
  for (int i = 0; i < 4; ++i) m.c[PlaceInC(lane, i).row][PlaceInC(lane, i).column] = c[i];
}

TEST_F(EmulatedPtxTest, MmaHasTheDocumentedFragments) {
  // Whole numbers that both types hold, so that every order of addition is exact.
  const auto value = [](int matrix, int row, int column) {
    return static_cast<int>(MixBits(matrix << 16 | row << 8 | column) % 255) - 127;
  };
  for (const bool bf16 : {true, false}) {
    const auto encode = bf16 ? FloatToBf16 : FloatToF16;
    Matrices& m = *words<Matrices>();
    for (int i = 0; i < 256; ++i) m.a[i / 16][i % 16] = encode(value(0, i / 16, i % 16));
    for (int i = 0; i < 128; ++i) m.b[i / 8][i % 8] = encode(value(1, i / 8, i % 8));
    for (int i = 0; i < 128; ++i) m.c[i / 8][i % 8] = value(2, i / 8, i % 8);
    ASSERT_OK(Execute(bf16 ? MultiplyKernel<Encoding::kBf16> : MultiplyKernel<Encoding::kF16>, {}));
    for (int i = 0; i < 128; ++i) {
      int expected = value(2, i / 8, i % 8);
      for (int k = 0; k < 16; ++k) expected += value(0, i / 8, k) * value(1, k, i % 8);
      ASSERT_EQ(m.c[i / 8][i % 8], expected) << "BF16: " << bf16 << ", element " << i;
    }
  }
}

TEST_F(EmulatedPtxTest, MmaReadsEveryKindOfF16) {
  const std::pair<uint16_t, float> cases[] = {{0x0001, 0x1p-24F},
                                              {0x83ff, -0x1.ff8p-15F},
                                              {0x0400, 0x1p-14F},
                                              {0x7bff, 65504},
                                              {0xfc00, -INFINITY}};
  Matrices& m = *words<Matrices>() = {};
  m.b[0][0] = 0x3c00;  // One.
  for (size_t row = 0; row < std::size(cases); ++row) m.a[row][0] = cases[row].first;
  m.a[15][0] = 0x7e00;
  ASSERT_OK(Execute(MultiplyKernel<Encoding::kF16>, {}));
  for (size_t row = 0; row < std::size(cases); ++row) EXPECT_EQ(m.c[row][0], cases[row].second);
  EXPECT_TRUE(std::isnan(m.c[15][0]));
}

constexpr uint32_t Label(int matrix, int row, int column) {
  return matrix << 8 | row << 4 | column;
}

// "Warp-level matrix load instruction: ldmatrix": threads 0 to 7 give the rows of the first matrix,
// and so on. The rows need not be neighbours.
template <bool kTransposed>
void LoadKernel(uint32_t* words) {
  const int lane = threadIdx.x;
  uint16_t* row = cuda::SharedMemory<uint16_t>() + lane * 11 % 32 * 8;
  for (int column = 0; column < 8; ++column) row[column] = Label(lane / 8, lane % 8, column);
  __syncthreads();
  auto& tiles = reinterpret_cast<uint32_t(*)[4]>(words)[lane];
  kTransposed ? cuda::LoadTilesTransposed(tiles, row) : cuda::LoadTiles(tiles, row);
}

// Four consecutive threads get a row, two elements each, and register i comes from matrix i.
TEST_F(EmulatedPtxTest, LdmatrixHasTheDocumentedFragments) {
  for (const bool transposed : {false, true}) {
    ASSERT_OK(Execute(transposed ? LoadKernel<true> : LoadKernel<false>, {.shared_bytes = 512}));
    const uint16_t* found = words<uint16_t>();
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 8; ++i) {
        Place place = {lane / 4, lane % 4 * 2 + i % 2};
        if (transposed) std::swap(place.row, place.column);
        ASSERT_EQ(*found++, Label(i / 2, place.row, place.column)) << "lane " << lane;
      }
    }
  }
}

TEST_F(EmulatedPtxTest, ShuffleExchangesWithinEachWarp) {
  const auto kernel = [](uint32_t* words) {
    const uint64_t mine = uint64_t{threadIdx.x} << 40 | threadIdx.x;
    reinterpret_cast<uint64_t*>(words)[threadIdx.x] = __shfl_xor_sync(0xffffffff, mine, 21);
  };
  ASSERT_OK(Execute(kernel, {.threads = 96}));
  for (uint64_t i = 0; i < 96; ++i) ASSERT_EQ(words<uint64_t>()[i], (i ^ 21) << 40 | (i ^ 21));
}

TEST_F(EmulatedPtxTest, CopiesArriveOnlyWhenTheirGroupIsWaitedFor) {
  const auto kernel = [](uint32_t* words) {
    if (threadIdx.x != 0) return;
    auto* pieces = cuda::SharedMemory<uint4>();
    uint32_t* seen = words + 4;
    const auto look = [&] {
      for (int i = 0; i < 3; ++i) *seen++ = pieces[i].w;
    };
    pieces[0].w = pieces[1].w = pieces[2].w = 1;
    cuda::CopyAsync(&pieces[0], words, true);
    cuda::CommitCopies();
    cuda::CopyAsync(&pieces[1], words, false);
    cuda::CommitCopies();
    cuda::CopyAsync(&pieces[2], words, true);  // In no group.
    cuda::WaitForCopies<2>();
    look();
    cuda::WaitForCopies<1>();
    look();
    cuda::WaitForCopies<0>();
    look();
  };
  words()[3] = 7;
  ASSERT_OK(Execute(kernel, {.shared_bytes = 48}));
  constexpr uint32_t kNan = 0xffffffff;
  EXPECT_EQ(std::vector(words() + 4, words() + 13),
            std::vector<uint32_t>({kNan, kNan, kNan, 7, kNan, kNan, 7, 0, kNan}));
}

TEST_F(EmulatedPtxTest, RoundingIsToNearestEvenAndF16Saturates) {
  EXPECT_EQ(cuda::RoundPair<Encoding::kBf16>(1 + 0x1p-8F, 1 + 0x3p-8F), 0x3f823f80U);
  EXPECT_EQ(cuda::RoundPair<Encoding::kF16>(1 + 0x1p-11F, 1 + 0x3p-11F), 0x3c023c00U);
  EXPECT_EQ(cuda::RoundPair<Encoding::kF16>(1e9F, -INFINITY), 0xfbff7bffU);
  EXPECT_GT(cuda::RoundPair<Encoding::kF16>(NAN, 0) & 0x7fff, 0x7c00U);
}

TEST_F(EmulatedPtxTest, PairsAreMultipliedAndAddedWithOneRounding) {
  const auto pair = cuda::RoundPair<Encoding::kBf16>;
  EXPECT_EQ(cuda::MultiplyAddPairs(pair(2, 3), pair(5, 7), pair(1, -30)), pair(11, -9));
  // 7 * 37 lies midway between 258 and 260, and FP32 has no room for the addend beside it.
  EXPECT_EQ(cuda::MultiplyAddPairs(pair(7, 7), pair(37, 37), pair(-0x1p-40F, 0)), pair(258, 260));
}

// "mul.f16x2" without ".ftz" keeps subnormal inputs and results.
TEST_F(EmulatedPtxTest, F16PairsAreMultipliedApartAndKeepSubnormals) {
  // 3 * -2, and 2^-17 * 2^-6.
  EXPECT_EQ(cuda::MultiplyF16Pairs(0x42000080, 0xc0002400), 0xc6000002U);
}

// "prmt": the bytes of {b, a} are numbered from 7 down to 0, the low 16 bits of c are four
// selectors, and a selector's top bit replicates the sign of its byte.
TEST_F(EmulatedPtxTest, PermutingBytesCopiesThemOrTheirSigns) {
  constexpr uint32_t kA = 0x33a21100, kB = 0xf7665544;
  EXPECT_EQ(cuda::PermuteBytes(kA, kB, 0x2741), 0xa2f74411U);
  EXPECT_EQ(cuda::PermuteBytes(kA, kB, 0xffff0563), 0x00556633U);
  EXPECT_EQ(cuda::PermuteBytes(kA, kB, 0xfe9a), 0xff0000ffU);
}

TEST_F(EmulatedPtxTest, FastExp2FlushesSubnormals) {
  EXPECT_EQ(cuda::FastExp2(0), 1);
  EXPECT_EQ(cuda::FastExp2(-126), 0x1p-126F);
  EXPECT_EQ(cuda::FastExp2(-127), 0);
  EXPECT_TRUE(std::isnan(cuda::FastExp2(NAN)));
}

}  // namespace
}  // namespace reprise::emulation
