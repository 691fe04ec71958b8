// What Hopper's matmuls share: a ring of stages in shared memory, which one warp fills through the
// copy engine while others multiply.
#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/hopper_ptx.cuh"

namespace reprise::cuda {

inline constexpr int kBoxWidth = 64;
inline constexpr int kBoxRowBytes = kBoxWidth * sizeof(uint16_t);
inline constexpr int kBoxRowMultiple = 8;  // A box has to start where the swizzle does.
inline constexpr int kWarpgroupWarps = 4;

inline constexpr int kLeastStages = 3;
inline constexpr int kMostStages = 16;

// One thread's position in the ring. Each stage has two barriers: one that says when it is filled,
// and one that says when every block of the cluster has done with it, since any of them may be the
// one that writes to it next.
class StageRing {
 public:
  static constexpr int kBarrierBytes = 2 * sizeof(PhaseBarrier);  // For each stage.

  // Every thread of the cluster has to make one, and so waits for the others.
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

  // Every thread calls it last, because other blocks may still arrive at this block's barriers.
  __device__ void Leave() const {
    if (cluster_blocks_ > 1) SyncCluster();
  }

 private:
  __device__ PhaseBarrier& Emptied(int stage) const { return barriers_[stages_ + stage]; }

  PhaseBarrier* const barriers_;
  const int stages_;
  const int cluster_blocks_;
  int stage_ = 0;
  int parity_ = 0;  // Of the times that the ring has gone round.
};

// A patch is the tiles that one cluster works on at a time. Every cluster of this grid gets the
// same number of patches, or one fewer, so that all end together.
inline dim3 GridFor(const Queue& queue, int patches, int cluster_blocks) {
  const int rounds = CountTiles(patches, queue.multiprocessors / cluster_blocks);
  return dim3(CountTiles(patches, rounds) * cluster_blocks);
}

}  // namespace reprise::cuda
