// What Hopper's kernels share: a ring of pipeline stages in shared memory. One warp fills the
// stages through the copy engine (TMA) while other warps multiply.
#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/hopper_ptx.cuh"

namespace reprise::cuda {

// A box is the rectangle of a matrix that one TMA copy moves.
inline constexpr int kBoxWidth = 64;
inline constexpr int kBoxRowBytes = kBoxWidth * sizeof(uint16_t);
inline constexpr int kBoxRowMultiple = 8;  // A box has to start where the swizzle does.
inline constexpr int kWarpgroupWarps = 4;

// For kernels whose last warpgroup only loads, and leaves most of its registers to the two that
// multiply.
inline constexpr int kLoadingWarp = 2 * kWarpgroupWarps;
inline constexpr int kSpecializedThreads = 3 * kWarpgroupWarps * kWarpSize;

inline constexpr int kMinStages = 3;
inline constexpr int kMaxStages = 16;

// One thread's position in the ring. Each stage has two barriers. Filled completes when the stage's
// data has arrived. Emptied completes when every block of the cluster has finished reading the
// stage, because any of those blocks may write to it next.
class StageRing {
 public:
  static constexpr int kBarrierBytes = 2 * sizeof(PhaseBarrier);  // For each stage.

  // Every thread of the cluster must construct a StageRing. The constructor waits for all of them.
  __device__ StageRing(std::byte* barriers, int stages, int reading_warps, int cluster_blocks)
      : barriers_(reinterpret_cast<PhaseBarrier*>(barriers)),
        stages_(stages),
        cluster_blocks_(cluster_blocks) {
    if (threadIdx.x < stages) {
      InitBarrier(Filled(threadIdx.x), 1);
      InitBarrier(Emptied(threadIdx.x), reading_warps * cluster_blocks);
    }
    SyncCluster();
  }

  __device__ int stage() const { return stage_; }
  __device__ void Advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  // For the warp that fills.
  __device__ void WaitUntilEmptied() const { WaitForPhase(Emptied(stage_), parity_ ^ 1); }
  __device__ PhaseBarrier& Filled(int stage) const { return barriers_[stage]; }

  // For the warps that read.
  __device__ void WaitUntilFilled() const { WaitForPhase(Filled(stage_), parity_); }
  __device__ void Free(int stage) const {
    if (Lane() < cluster_blocks_) ArriveInBlock(Emptied(stage), Lane());
  }

  // Every thread must call this last: a block may not exit while others can still arrive at its
  // barriers.
  __device__ void SyncBeforeExit() const {
    if (cluster_blocks_ > 1) SyncCluster();
  }

 private:
  __device__ PhaseBarrier& Emptied(int stage) const { return barriers_[stages_ + stage]; }

  PhaseBarrier* const barriers_;
  const int stages_;
  const int cluster_blocks_;
  int stage_ = 0;
  int parity_ = 0;  // The parity of the number of passes around the ring.
};

// A patch is the set of tiles that one cluster works on at a time. Every cluster of the returned
// grid gets the same number of patches, or one fewer, so that all end together.
inline dim3 GridFor(const Queue& queue, int patches, int cluster_blocks) {
  const int rounds = CountTiles(patches, queue.multiprocessors / cluster_blocks);
  return dim3(CountTiles(patches, rounds) * cluster_blocks);
}

}  // namespace reprise::cuda
