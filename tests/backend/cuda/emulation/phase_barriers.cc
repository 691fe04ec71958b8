#include "tests/backend/cuda/emulation/phase_barriers.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/backend/cuda/emulation/memory.h"
#include "tests/backend/cuda/emulation/warp.h"

namespace reprise::emulation {

void PhaseBarriers::Init(uint32_t barrier, int arrivals) {
  barriers_[barrier] = {.arrivals = arrivals, .missing_arrivals = arrivals};
}

void PhaseBarriers::Arrive(uint32_t barrier, int expected_bytes) {
  Barrier& state = At(barrier);
  if (state.missing_arrivals == 0) Fault("a barrier has too many arrivals in one phase", {});
  --state.missing_arrivals;
  state.missing_bytes += expected_bytes;
  state.EndPhaseIfComplete();
}

void PhaseBarriers::StartCopy(uint32_t barrier, std::byte* target, std::vector<std::byte> bytes) {
  std::memset(target, kPoison, bytes.size());
  At(barrier).copies.push_back({target, std::move(bytes)});
}

bool PhaseBarriers::HasPhaseEnded(uint32_t barrier, int parity) {
  const auto found = barriers_.find(barrier);
  if (found == barriers_.end()) return false;
  Barrier& state = found->second;
  for (const Copy& copy : std::exchange(state.copies, {})) {
    std::ranges::copy(copy.bytes, copy.target);
    state.missing_bytes -= std::ssize(copy.bytes);
    state.EndPhaseIfComplete();
  }
  return state.parity != parity;
}

bool PhaseBarriers::HasCopiesUnderWay() const {
  return std::ranges::any_of(barriers_, [](const auto& at) { return !at.second.copies.empty(); });
}

void PhaseBarriers::Barrier::EndPhaseIfComplete() {
  if (missing_arrivals != 0 || missing_bytes != 0) return;
  missing_arrivals = arrivals;
  parity ^= 1;
}

PhaseBarriers::Barrier& PhaseBarriers::At(uint32_t barrier) {
  const auto found = barriers_.find(barrier);
  if (found == barriers_.end()) Fault("a barrier is used before it is initialised", {});
  return found->second;
}

}  // namespace reprise::emulation
