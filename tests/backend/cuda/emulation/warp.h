// A warp is a ring of 32 fibers. Each lane runs until it comes to a meeting, leaves its operands in
// the warp's registers, and gives way to the next. The last to arrive does the work for all.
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
#include "tests/backend/cuda/emulation/order.h"
#include "tests/backend/cuda/emulation/warp_instructions.h"

inline dim3 threadIdx(0, 0, 0);

namespace reprise::emulation {

// boost::context::fiber wraps this switch in calls whose returns the processor mispredicts.
namespace fibers = boost::context::detail;

// A place in a kernel. Unlike those of std::source_location, its fields fold into constants.
struct Site {
  static constexpr Site current(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file = nullptr;  // If the place is unknown.
  int line = 0;
};

class Warp;

// Ends the running thread's kernel with an error. No thread of it is unwound.
[[noreturn]] void Fault(std::string_view what, Site site);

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

  fibers::fcontext_t context;  // Where it goes on.
  Thread* next;
  Warp* warp;
  uint32_t* registers;  // Its first in the warp's.
  unsigned index;       // In its block.
  AsyncCopies copies;
  std::vector<std::function<void()>> products;  // Its part of each wgmma that has yet to run.
};

inline Thread* running_thread = nullptr;

// Suspends the running code, which can be resumed from `from`.
[[gnu::always_inline]] inline void Switch(fibers::fcontext_t& from, fibers::fcontext_t to) {
  const fibers::transfer_t suspended = fibers::jump_fcontext(to, static_cast<void*>(&from));
  *static_cast<fibers::fcontext_t*>(suspended.data) = suspended.fctx;
}

[[gnu::always_inline]] inline void SwitchToThread(fibers::fcontext_t& from, Thread& thread) {
  running_thread = &thread;
  threadIdx.x = thread.index;
  Switch(from, thread.context);
}

// The meetings that concern the whole block.
inline constexpr Meeting kBarrier = {"__syncthreads"};
inline constexpr Meeting kWaitForPreviousKernel = {"WaitForPreviousKernel"};
inline constexpr Meeting kClusterBarrier = {"SyncCluster"};
inline constexpr Meeting kWaitForPhase = {"WaitForPhase"};
inline constexpr Meeting kEnd = {"the end of the kernel"};

// Where lanes wait.
struct Stop {
  const Meeting* meeting = nullptr;
  Site site;

  bool operator==(const Stop& other) const {
    return meeting == other.meeting && site.line == other.site.line;
  }
  std::string Text() const;
};

class Warp {
 public:
  Warp();

  // Makes the lanes threads `first_thread` and up, each about to call `body`.
  void Start(unsigned first_thread, const std::function<void()>& body, Order& order);

  // Runs until all the lanes are at a meeting that concerns the block, or until one faults.
  void Run(Order& order);
  const Stop& stop() const { return stop_; }
  const std::string& fault() const { return fault_; }  // Empty if there is none.

  // What it waits for at kWaitForPhase.
  struct {
    uint32_t barrier;
    int parity;
  } awaited_phase = {};

 private:
  friend void Meet(const Meeting& meeting, Site site);
  friend void Fault(std::string_view what, Site site);

  [[noreturn]] static void RunThread(fibers::transfer_t suspended);
  [[noreturn]] void Diverge(const Meeting& meeting, Site site);
  void Complete();

  Registers registers_ = {};
  Stop stop_;
  int arrived_ = 0;
  std::array<Thread, kLanes> lanes_;
  std::unique_ptr<std::byte[]> stacks_;
  const std::function<void()>* body_ = nullptr;
  fibers::fcontext_t caller_ = nullptr;  // Of Run.
  std::string fault_;
};

// Returns once every lane of the running thread's warp has come to the same meeting.
[[gnu::always_inline]] inline void Meet(const Meeting& meeting, Site site) {
  Thread& thread = *running_thread;
  Warp& warp = *thread.warp;
  const Stop stop = {&meeting, site};
  if (warp.arrived_ == 0) [[unlikely]] {
    warp.stop_ = stop;
  } else if (warp.stop_ != stop) {
    warp.Diverge(meeting, site);
  }
  if (++warp.arrived_ == kLanes) [[unlikely]] {
    warp.Complete();
  } else {
    SwitchToThread(thread.context, *thread.next);
  }
}

}  // namespace reprise::emulation
