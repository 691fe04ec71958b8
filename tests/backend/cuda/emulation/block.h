// An emulated thread block: its warps and shared memory. The warps run one at a time in a random
// order, each as far as its next barrier. That schedule exposes a missing barrier best.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/backend/cuda/emulation/kernel_launch.h"
#include "tests/backend/cuda/emulation/memory.h"
#include "tests/backend/cuda/emulation/phase_barriers.h"
#include "tests/backend/cuda/emulation/random_order.h"
#include "tests/backend/cuda/emulation/warp.h"

inline dim3 blockIdx, gridDim;

namespace reprise::emulation {

// A Block is reused for many launches, to avoid allocating fiber stacks.
class Block {
 public:
  static constexpr int kMaxSharedBytes = 256 << 10;

  Block(const Heap& global_memory, RandomOrder& order) : global_(global_memory), order_(order) {}

  // Resets this object to run block `number` of `launch`, counting along x first.
  void Start(const KernelLaunch& launch, int64_t number, std::span<Block* const> cluster);
  // Runs until every warp is blocked or has ended, and returns whether any warp ran. `is_early`
  // means that the previous kernel has not ended.
  absl::StatusOr<bool> Run(bool is_early);
  // Whether every warp waits at `sync_point`, on the same source line. ReleaseWarps resumes them.
  bool IsAt(const SyncPoint& sync_point) const;
  void ReleaseWarps() { released_ = warps_; }
  absl::Status CheckEnded() const;

  // The remaining methods are called by the kernel's threads.
  static Block& running() { return *running_; }

  std::byte* shared() const { return shared_.data(); }

  PhaseBarriers& barriers() { return barriers_; }
  // Faults unless the cluster has a block of this rank that has not ended.
  Block& Peer(int rank) const;

  // The offset of `piece` in shared memory. Faults unless it is 16 aligned bytes inside it.
  uint32_t SharedOffset(const void* piece, SourceLocation site) const {
    if (!shared_.Holds(piece, kPieceBytes)) Fault("an address is outside shared memory", site);
    CheckAligned(piece, site);
    return static_cast<const std::byte*>(piece) - shared();
  }
  uint32_t SharedOffsetOf(const uint64_t& word) const {
    if (!shared_.Holds(&word, sizeof word)) Fault("an address is outside shared memory", {});
    return reinterpret_cast<const std::byte*>(&word) - shared();
  }
  static void CheckAligned(const void* piece, SourceLocation site) {
    if (reinterpret_cast<uintptr_t>(piece) % kPieceBytes != 0) {
      Fault("an address is not aligned to 16 bytes", site);
    }
  }
  void CheckGlobal(const void* start, size_t bytes, SourceLocation site) const {
    if (global_.Find(start, bytes) == nullptr) Fault("an address is outside device memory", site);
  }
  void StartCopy(void* target, const void* source, bool present, SourceLocation site) const {
    CheckAligned(source, site);
    CheckGlobal(source, kPieceBytes, site);
    running_thread->copies.Start(shared() + SharedOffset(target, site), present ? source : nullptr);
  }

  void WaitForPreviousKernel() {
    has_waited_ = true;
    if (is_early_) SyncWarpAt(kWaitForPreviousKernel, {});
  }

 private:
  static constexpr int kPieceBytes = AsyncCopies::kBytes;

  bool CanResume(const Warp& warp);
  absl::Status Error(std::string_view what) const;

  static inline Block* running_ = nullptr;

  const Heap& global_;
  RandomOrder& order_;
  GuardedMemory shared_{kMaxSharedBytes};
  std::vector<std::unique_ptr<Warp>> all_warps_;  // As many as any launch has needed.
  std::vector<Warp*> warps_;
  std::vector<Warp*> released_;  // Ready to run: just started, or released from a barrier.
  std::span<Block* const> cluster_;
  PhaseBarriers barriers_;
  const KernelLaunch* launch_ = nullptr;
  dim3 index_;
  bool is_early_ = false;
  bool has_waited_ = false;
};

}  // namespace reprise::emulation
