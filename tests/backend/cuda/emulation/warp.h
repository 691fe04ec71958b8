// An emulated warp is a ring of 32 fibers, one for each lane. A lane runs until it reaches a
// SyncPoint, leaves its operands in the warp's registers, and yields to the next lane. The last
// lane to arrive executes the instruction for all.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <bit>
#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tests/backend/cuda/emulation/async_copies.h"
#include "tests/backend/cuda/emulation/random_order.h"
#include "tests/backend/cuda/emulation/warp_instructions.h"

inline dim3 threadIdx(0, 0, 0);

namespace reprise::emulation {

// The low-level API, because boost::context::fiber wraps each switch in calls whose returns the CPU
// mispredicts.
namespace fibers = boost::context::detail;

// A line of a kernel. Unlike those of std::source_location, its fields compile to constants.
struct SourceLocation {
  static constexpr SourceLocation current(const char* file = __builtin_FILE(),
                                          int line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file = nullptr;  // Null if the location is unknown.
  int line = 0;
};

class Warp;

// Ends the running thread's kernel with an error, without unwinding any of its threads' stacks.
[[noreturn]] void Fault(std::string_view what, SourceLocation site);

struct Thread {
  // A value of 64 bits takes two registers.
  template <typename T>
  void Set(int index, T value) {
    for (const uint32_t word : std::bit_cast<std::array<uint32_t, sizeof(T) / 4>>(value)) {
      registers[kLanes * index++] = word;
    }
  }
  template <typename T>
  T Get(int index) const {
    std::array<uint32_t, sizeof(T) / 4> words;
    for (uint32_t& word : words) word = registers[kLanes * index++];
    return std::bit_cast<T>(words);
  }

  fibers::fcontext_t context;  // Where the thread resumes.
  Thread* next;
  Warp* warp;
  uint32_t* registers;  // This lane's register 0 in the warp's Registers.
  unsigned index;       // threadIdx.x
  AsyncCopies copies;
  std::vector<std::function<void()>> products;  // This thread's part of each pending wgmma.
};

inline Thread* running_thread = nullptr;

// Switches to the fiber `to`, and saves the current context in `from`.
[[gnu::always_inline]] inline void Switch(fibers::fcontext_t& from, fibers::fcontext_t to) {
  const fibers::transfer_t suspended = fibers::jump_fcontext(to, static_cast<void*>(&from));
  *static_cast<fibers::fcontext_t*>(suspended.data) = suspended.fctx;
}

[[gnu::always_inline]] inline void SwitchToThread(fibers::fcontext_t& from, Thread& thread) {
  running_thread = &thread;
  threadIdx.x = thread.index;
  Switch(from, thread.context);
}

// The sync points at which a warp yields to its Block.
inline constexpr SyncPoint kBarrier = {"__syncthreads"};
inline constexpr SyncPoint kWaitForPreviousKernel = {"WaitForPreviousKernel"};
inline constexpr SyncPoint kClusterBarrier = {"SyncCluster"};
inline constexpr SyncPoint kWaitForPhase = {"WaitForPhase"};
inline constexpr SyncPoint kEnd = {"the end of the kernel"};

// The sync point and source line at which lanes wait.
struct WaitLocation {
  const SyncPoint* sync_point = nullptr;
  SourceLocation site;

  bool operator==(const WaitLocation& other) const {
    return sync_point == other.sync_point && site.line == other.site.line;
  }
  std::string Text() const;
};

class Warp {
 public:
  Warp();

  // Makes the lanes threads `first_thread` and up, each about to call `body`.
  void Start(unsigned first_thread, const std::function<void()>& body, RandomOrder& order);

  // Runs until all the lanes are at a sync point that the Block handles, or until one faults.
  void Run(RandomOrder& order);
  const WaitLocation& stop() const { return stop_; }
  const std::string& fault() const { return fault_; }  // Empty if there is none.

  // What the warp waits for at kWaitForPhase.
  struct {
    uint32_t barrier;
    int parity;
  } awaited_phase = {};

 private:
  friend void SyncWarpAt(const SyncPoint& sync_point, SourceLocation site);
  friend void Fault(std::string_view what, SourceLocation site);

  [[noreturn]] static void RunThread(fibers::transfer_t suspended);
  [[noreturn]] void FaultDiverged(const SyncPoint& sync_point, SourceLocation site);
  void Complete();

  Registers registers_ = {};
  WaitLocation stop_;
  int arrived_ = 0;
  std::array<Thread, kLanes> lanes_;
  std::unique_ptr<std::byte[]> stacks_;
  const std::function<void()>* body_ = nullptr;
  fibers::fcontext_t caller_ = nullptr;  // The context that called Run.
  std::string fault_;
};

// Returns once every lane of the running thread's warp has reached the same sync point.
[[gnu::always_inline]] inline void SyncWarpAt(const SyncPoint& sync_point, SourceLocation site) {
  Thread& thread = *running_thread;
  Warp& warp = *thread.warp;
  const WaitLocation stop = {&sync_point, site};
  if (warp.arrived_ == 0) [[unlikely]] {
    warp.stop_ = stop;
  } else if (warp.stop_ != stop) {
    warp.FaultDiverged(sync_point, site);
  }
  if (++warp.arrived_ == kLanes) [[unlikely]] {
    warp.Complete();
  } else {
    SwitchToThread(thread.context, *thread.next);
  }
}

}  // namespace reprise::emulation
