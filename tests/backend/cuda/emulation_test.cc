// Checks that the emulation catches mistakes in kernels. Each kernel here makes one.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "tests/backend/cuda/emulated_test.h"

namespace reprise::emulation {
namespace {

using cuda::SharedMemory;

class EmulationTest : public KernelTest {
 protected:
  testing::AssertionResult Faults(void (*kernel)(uint32_t*), const Shape& shape,
                                  std::string_view message) const {
    InstallDevice({});
    return FailsWith(Execute(kernel, shape), absl::StatusCode::kInternal, message);
  }
};

TEST_F(EmulationTest, FreshMemoryIsNan) {
  const auto kernel = [](uint32_t* words) {
    uint32_t& mine = SharedMemory<uint32_t>()[threadIdx.x];
    words[blockIdx.x * kLanes + threadIdx.x] = std::exchange(mine, 0);
  };
  const auto is_nan = [](float value) { return std::isnan(value); };
  EXPECT_TRUE(std::all_of(words<float>(), words<float>() + kWords, is_nan));
  std::fill_n(words(), kWords, 0);
  ASSERT_OK(Execute(kernel, {.blocks = kWords / kLanes, .shared_bytes = 128}));
  EXPECT_TRUE(std::all_of(words<float>(), words<float>() + kWords, is_nan));
}

TEST_F(EmulationTest, TheSeedDecidesTheOrderOfBlocksWarpsAndLanes) {
  const auto order = [&](uint64_t seed) {
    InstallDevice({.seed = seed});
    words()[0] = 1;
    const auto kernel = [](uint32_t* words) { words[words[0]++] = blockIdx.x * 96 + threadIdx.x; };
    EXPECT_OK(Execute(kernel, {.blocks = 3, .threads = 96}));
    return std::vector(words() + 1, words() + words()[0]);
  };
  EXPECT_EQ(order(1), order(1));
  std::vector<uint32_t> threads(3 * 96);
  std::iota(threads.begin(), threads.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(order(1), threads));

  std::set<uint32_t> first_warps;
  std::set<uint32_t> first_lanes;
  for (int seed = 0; seed < 300; ++seed) {
    const uint32_t first = order(seed).front();
    first_warps.insert(first / kLanes);
    first_lanes.insert(first % kLanes);
  }
  EXPECT_EQ(first_warps.size(), 9U);
  EXPECT_EQ(first_lanes.size(), 32U);
}

template <bool kBarrier>
void SwapWarpsKernel(uint32_t* words) {
  SharedMemory<uint32_t>()[threadIdx.x] = 1;
  if (kBarrier) __syncthreads();
  words[threadIdx.x] = SharedMemory<uint32_t>()[threadIdx.x ^ kLanes];
}

TEST_F(EmulationTest, AMissingBarrierChangesTheResult) {
  ASSERT_OK(Execute(SwapWarpsKernel<true>, {.threads = 64, .shared_bytes = 256}));
  EXPECT_EQ(std::count(words(), words() + 64, 1), 64);
  ASSERT_OK(Execute(SwapWarpsKernel<false>, {.threads = 64, .shared_bytes = 256}));
  EXPECT_EQ(std::count(words(), words() + 64, 1), 32);
}

TEST_F(EmulationTest, ABarrierThatOneWarpSkipsIsADeadlock) {
  const auto skips = [](uint32_t*) {
    if (cuda::Warp() == 0) __syncthreads();
  };
  EXPECT_TRUE(Faults(skips, {.threads = 64}, "deadlock: one warp is at __syncthreads (emulation_"));
  const auto takes_another = [](uint32_t*) {
    if (cuda::Warp() == 0) __syncthreads();
    if (cuda::Warp() == 1) __syncthreads();
  };
  EXPECT_TRUE(Faults(takes_another, {.threads = 64}, "deadlock"));
}

TEST_F(EmulationTest, AWarpOperationThatOneLaneSkipsIsDivergence) {
  const auto kernel = [](uint32_t*) {
    if (threadIdx.x != 5) __shfl_xor_sync(0xffffffff, 1.0F, 1);
  };
  EXPECT_TRUE(Faults(kernel, {}, "its warp diverged"));
}

template <int kOffset>
void LoadKernel(uint32_t*) {
  uint32_t tiles[4];
  cuda::LoadTiles(tiles, SharedMemory<std::byte>() + kOffset);
}

template <int kTarget, int kSource>
void CopyKernel(uint32_t* words) {
  cuda::CopyAsync(SharedMemory<uint32_t>() + kTarget, words + kSource, true);
}

TEST_F(EmulationTest, AddressesAreChecked) {
  const Shape shape = {.shared_bytes = 64};
  EXPECT_OK(Execute(LoadKernel<48>, shape));
  EXPECT_OK(Execute(CopyKernel<12, kWords - 4>, shape));
  EXPECT_TRUE(Faults(LoadKernel<64>, shape, "outside shared memory"));
  EXPECT_TRUE(Faults(LoadKernel<-16>, shape, "outside shared memory"));
  EXPECT_TRUE(Faults(LoadKernel<8>, shape, "not aligned"));
  EXPECT_TRUE(Faults(CopyKernel<16, 0>, shape, "outside shared memory"));
  EXPECT_TRUE(Faults(CopyKernel<0, kWords>, shape, "outside device memory"));
  EXPECT_TRUE(Faults(CopyKernel<2, 0>, shape, "not aligned"));
  EXPECT_TRUE(Faults(CopyKernel<0, 2>, shape, "not aligned"));
  EXPECT_TRUE(Faults([](uint32_t*) { SharedMemory<uint32_t>()[16] = 0; }, shape, "past the end"));
}

using EmulationDeathTest = EmulationTest;

TEST_F(EmulationDeathTest, PlainAccessesPastAnAllocationEndTheProcess) {
  const auto reads = [](uint32_t* words) { words[0] = words[kWords]; };
  EXPECT_DEATH(Execute(reads, {}).IgnoreError(), "");
  EXPECT_DEATH((*cuda::AllocateDevice(100)).get()[100] = std::byte{0}, "Overrun");
}

void WriteOneKernel(uint32_t* words) {
  cuda::WaitForPreviousKernel();
  words[0] = 1;
}

template <bool kTooEarly>
void ReadKernel(uint32_t* words) {
  const uint32_t early = words[0];
  cuda::WaitForPreviousKernel();
  words[1] = kTooEarly ? early : words[0];
}

TEST_F(EmulationTest, AReadBeforeTheWaitIsStaleIfKernelsOverlap) {
  const auto read = [&](void (*kernel)(uint32_t*), bool overlaps) {
    words()[0] = 0;
    EXPECT_EQ(Launch(WriteOneKernel, {}, words()), cudaSuccess);
    EXPECT_OK(Execute(kernel, {.overlaps = overlaps}));
    return words()[1];
  };
  EXPECT_EQ(read(ReadKernel<false>, true), 1U);
  EXPECT_EQ(read(ReadKernel<true>, false), 1U);
  EXPECT_EQ(read(ReadKernel<true>, true), 0U);
}

TEST_F(EmulationTest, EveryBlockOfAnOverlappingKernelMustWait) {
  const auto kernel = [](uint32_t*) {
    if (blockIdx.x != 7) cuda::WaitForPreviousKernel();
  };
  EXPECT_TRUE(Faults(kernel, {.blocks = 9, .overlaps = true}, "block (7, 0, 0): it never called"));
  EXPECT_EQ(Launch(WriteOneKernel, {}, words()), cudaErrorLaunchFailure) << "a fault is sticky";
}

}  // namespace
}  // namespace reprise::emulation
