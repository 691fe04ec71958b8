// Host versions of the functions in the real kernels/cuda/hopper_ptx.cuh, which documents them.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include "kernels/cuda/ptx.cuh"

namespace reprise::emulation {

inline constexpr int kBoxWidth = 64;
inline constexpr int kBoxRowBytes = kBoxWidth * sizeof(uint16_t);

// The byte offset of a value in a box. The swizzle XORs bits 7 to 9 of the offset into bits 4 to 6.
constexpr uint32_t SwizzledOffset(int row, int column) {
  const uint32_t plain = row * kBoxRowBytes + column * sizeof(uint16_t);
  return plain ^ (plain >> 3 & 0x70);
}

// The running lane's two values of the 8x8 tile of a box that starts at (row, column).
inline uint32_t LanePair(const void* box, int row, int column) {
  const int lane = threadIdx.x % kLanes;
  uint32_t bits = 0;
  std::memcpy(
      &bits,
      static_cast<const std::byte*>(box) + SwizzledOffset(row + lane / 4, column + lane % 4 * 2),
      sizeof bits);
  return bits;
}

// LanePair for the transpose of a box: `row` and `column` count along the box's columns and rows.
inline uint32_t TransposedLanePair(const void* box, int row, int column) {
  const int lane = threadIdx.x % kLanes;
  uint16_t halves[2];
  for (int i = 0; i < 2; ++i) {
    std::memcpy(&halves[i],
                static_cast<const std::byte*>(box) +
                    SwizzledOffset(column + lane % 4 * 2 + i, row + lane / 4),
                sizeof halves[i]);
  }
  return std::bit_cast<uint32_t>(halves);
}

// The offset of `shared` in shared memory. Faults unless a box of `rows` rows fits there, aligned.
inline uint32_t BoxOffset(const void* shared, int rows, SourceLocation site) {
  const Block& block = Block::running();
  block.SharedOffset(static_cast<const std::byte*>(shared) + rows * kBoxRowBytes - 16, site);
  const uint32_t offset = block.SharedOffset(shared, site);
  if (offset % 1024 != 0) Fault("a box is not aligned to 1,024 bytes", site);
  return offset;
}

inline uint32_t BarrierOffset(const uint64_t& barrier) {
  return Block::running().SharedOffsetOf(barrier);
}

}  // namespace reprise::emulation

namespace reprise::cuda {

struct TensorMap {
  const uint16_t* values;
  int rows;
  int width;
  int box_rows;
};

inline cudaError_t MakeTensorMap(const void* matrix, int rows, int width, int box_rows,
                                 TensorMap& map) {
  map = {static_cast<const uint16_t*>(matrix), rows, width, box_rows};
  const bool is_aligned = reinterpret_cast<uintptr_t>(matrix) % 16 == 0 && width % 8 == 0;
  return is_aligned && rows > 0 && box_rows > 0 && box_rows <= 256 ? cudaSuccess
                                                                   : cudaErrorInvalidValue;
}

inline void SyncCluster(emulation::SourceLocation site = emulation::SourceLocation::current()) {
  emulation::SyncWarpAt(emulation::kClusterBarrier, site);
}

using PhaseBarrier = uint64_t;

inline void InitBarrier(PhaseBarrier& barrier, int arrivals) {
  emulation::Block::running().barriers().Init(emulation::BarrierOffset(barrier), arrivals);
}

inline void ArriveAndExpect(PhaseBarrier& barrier, int bytes) {
  emulation::Block::running().barriers().Arrive(emulation::BarrierOffset(barrier), bytes);
}

inline void ArriveInBlock(PhaseBarrier& barrier, int rank) {
  emulation::Block::running().Peer(rank).barriers().Arrive(emulation::BarrierOffset(barrier), 0);
}

inline void WaitForPhase(PhaseBarrier& barrier, int parity,
                         emulation::SourceLocation site = emulation::SourceLocation::current()) {
  emulation::running_thread->warp->awaited_phase = {emulation::BarrierOffset(barrier), parity};
  emulation::SyncWarpAt(emulation::kWaitForPhase, site);
}

inline void CopyBox(void* shared, const TensorMap& map, int row, int column, PhaseBarrier& barrier,
                    uint16_t blocks, bool /*read_once*/,
                    emulation::SourceLocation site = emulation::SourceLocation::current()) {
  emulation::Block& block = emulation::Block::running();
  block.CheckGlobal(map.values, sizeof(uint16_t) * map.rows * map.width, site);
  const uint32_t offset = emulation::BoxOffset(shared, map.box_rows, site);
  std::vector<std::byte> box(map.box_rows * emulation::kBoxRowBytes);
  for (int r = 0; r < map.box_rows && row + r < map.rows; ++r) {
    for (int c = 0; c < emulation::kBoxWidth && column + c < map.width; c += 8) {
      std::memcpy(&box[emulation::SwizzledOffset(r, c)],
                  map.values + int64_t{row + r} * map.width + column + c, 16);
    }
  }
  if (std::has_single_bit(blocks) && &block.Peer(std::countr_zero(blocks)) != &block) {
    emulation::Fault("a box for one block is not for the block that copies it", site);
  }
  for (; blocks != 0; blocks &= blocks - 1) {
    emulation::Block& to = block.Peer(std::countr_zero(blocks));
    to.barriers().StartCopy(emulation::BarrierOffset(barrier), to.shared() + offset, box);
  }
}

inline void CopyBytes(void* shared, const void* global, int bytes, PhaseBarrier& barrier,
                      emulation::SourceLocation site = emulation::SourceLocation::current()) {
  emulation::Block& block = emulation::Block::running();
  block.CheckGlobal(global, bytes, site);
  emulation::Block::CheckAligned(global, site);
  block.SharedOffset(static_cast<const std::byte*>(shared) + bytes - 16, site);
  const auto* from = static_cast<const std::byte*>(global);
  block.barriers().StartCopy(emulation::BarrierOffset(barrier),
                             block.shared() + block.SharedOffset(shared, site),
                             {from, from + bytes});
}

inline void PublishSharedStores(
    emulation::SourceLocation site = emulation::SourceLocation::current()) {
  emulation::SyncWarpAt(emulation::kSyncWarp, site);
}

template <int kRegisters>
void GiveUpRegisters() {}
template <int kRegisters>
void TakeRegisters() {}

// Queues a wgmma, which reads its operands as late as PTX allows: when it is waited for. As on a
// card, it adds in the same order as MultiplyTiles. left(step, i) is register i of the first
// operand in tensor-core step `step`.
template <Encoding kType, bool kTransposed, int kTiles, typename Left>
void DeferProduct(float (&sums)[kTiles][4], Left left, const void* right,
                  emulation::SourceLocation site) {
  emulation::BoxOffset(right, 8 * kTiles, site);
  // Flattened for the same reasons as a kernel: see __global__ in builtins.h.
  const auto multiply = [&sums, left, right, site]() __attribute__((flatten)) {
    constexpr auto kPair = kTransposed ? emulation::TransposedLanePair : emulation::LanePair;
    for (int step = 0; step < 4; ++step) {
      const uint32_t a[] = {left(step, 0), left(step, 1), left(step, 2), left(step, 3)};
      for (int tile = 0; tile < kTiles; ++tile) {
        MultiplyTiles<kType>(sums[tile], a, kPair(right, 8 * tile, 16 * step),
                             kPair(right, 8 * tile, 16 * step + 8), site);
      }
    }
  };
  emulation::running_thread->products.emplace_back(multiply);
}

template <Encoding kType, int kTiles>
void StartProduct(float (&sums)[kTiles][4], const void* left, const void* right,
                  emulation::SourceLocation site = emulation::SourceLocation::current()) {
  emulation::BoxOffset(left, 64, site);
  const int row = threadIdx.x / emulation::kLanes % 4 * 16;
  const auto fragment = [=](int step, int i) {
    return emulation::LanePair(left, row + i % 2 * 8, 16 * step + i / 2 * 8);
  };
  DeferProduct<kType, false>(sums, fragment, right, site);
}

template <Encoding kType, bool kTransposed = false, int kTiles>
void StartProduct(float (&sums)[kTiles][4], uint32_t (&left)[4][4], const void* right,
                  emulation::SourceLocation site = emulation::SourceLocation::current()) {
  DeferProduct<kType, kTransposed>(
      sums, [&left](int step, int i) { return left[step][i]; }, right, site);
}

template <int kPending, int kTiles>
void WaitForProducts(float (& /*sums*/)[kTiles][4]) {
  auto& products = emulation::running_thread->products;
  for (; products.size() > kPending; products.erase(products.begin())) products.front()();
}

}  // namespace reprise::cuda
