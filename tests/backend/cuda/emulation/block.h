// A block's warps and shared memory. Its warps run in a random order, each as far as it can: to the
// next barrier. That is the order in which a missing barrier does most harm.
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
#include "tests/backend/cuda/emulation/order.h"
#include "tests/backend/cuda/emulation/phase_barriers.h"
#include "tests/backend/cuda/emulation/warp.h"

inline dim3 blockIdx, gridDim;

namespace reprise::emulation {

// It can be started again and again, which saves making stacks.
class Block {
 public:
  static constexpr int kMaxSharedBytes = 256 << 10;

  Block(const Heap& global_memory, Order& order) : global_(global_memory), order_(order) {}

  // Becomes the block of `launch` that has this number, counted along x first.
  void Start(const KernelLaunch& launch, int64_t number, std::span<Block* const> cluster);
  // Runs until no warp can go on, and says whether any did. While `is_early`, the previous kernel
  // has not ended.
  absl::StatusOr<bool> Run(bool is_early);
  // Whether every warp is at the same one of these meetings, from which ReleaseWarps lets them go.
  bool IsAt(const Meeting& meeting) const;
  void ReleaseWarps() { released_ = warps_; }
  absl::Status CheckEnded() const;

  // The rest is for the running thread.
  static Block& running() { return *running_; }

  std::byte* shared() const { return shared_.data(); }

  PhaseBarriers& barriers() { return barriers_; }
  // Faults unless the cluster has a block of this rank that has not ended.
  Block& Peer(int rank) const;

  // Faults unless `piece` is 16 aligned bytes of shared memory.
  uint32_t SharedOffset(const void* piece, Site site) const {
    if (!shared_.Holds(piece, kPieceBytes)) Fault("an address is outside shared memory", site);
    CheckAligned(piece, site);
    return static_cast<const std::byte*>(piece) - shared();
  }
  uint32_t SharedOffsetOf(const uint64_t& word) const {
    if (!shared_.Holds(&word, sizeof word)) Fault("an address is outside shared memory", {});
    return reinterpret_cast<const std::byte*>(&word) - shared();
  }
  static void CheckAligned(const void* piece, Site site) {
    if (reinterpret_cast<uintptr_t>(piece) % kPieceBytes != 0) {
      Fault("an address is not aligned to 16 bytes", site);
    }
  }
  void CheckGlobal(const void* start, size_t bytes, Site site) const {
    if (global_.Find(start, bytes) == nullptr) Fault("an address is outside device memory", site);
  }
  void StartCopy(void* target, const void* source, bool present, Site site) const {
    CheckAligned(source, site);
    CheckGlobal(source, kPieceBytes, site);
    running_thread->copies.Start(shared() + SharedOffset(target, site), present ? source : nullptr);
  }

  void WaitForPreviousKernel() {
    has_waited_ = true;
    if (is_early_) Meet(kWaitForPreviousKernel, {});
  }

 private:
  static constexpr int kPieceBytes = AsyncCopies::kBytes;

  bool CanGoOn(const Warp& warp);
  absl::Status Error(std::string_view what) const;

  static inline Block* running_ = nullptr;

  const Heap& global_;
  Order& order_;
  FencedMemory shared_{kMaxSharedBytes};
  std::vector<std::unique_ptr<Warp>> all_warps_;  // As many as any launch has needed.
  std::vector<Warp*> warps_;
  std::vector<Warp*> released_;  // From the start, or from a barrier.
  std::span<Block* const> cluster_;
  PhaseBarriers barriers_;
  const KernelLaunch* launch_ = nullptr;
  dim3 index_;
  bool is_early_ = false;
  bool has_waited_ = false;
};

}  // namespace reprise::emulation
