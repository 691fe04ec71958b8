// One block's mbarriers, with the worst timing that PTX allows for the bulk copies that they count:
// a copy reads its source and poisons its target at once, and delivers the data only when a warp
// waits for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace reprise::emulation {

// A barrier is identified by its offset in shared memory. Misuse faults the running thread.
class PhaseBarriers {
 public:
  void Clear() { barriers_.clear(); }

  void Init(uint32_t barrier, int arrivals);
  void Arrive(uint32_t barrier, int expected_bytes);
  void StartCopy(uint32_t barrier, std::byte* target, std::vector<std::byte> bytes);

  // Delivers the barrier's copies, and returns whether the phase with this parity has ended.
  bool HasPhaseEnded(uint32_t barrier, int parity);
  bool HasCopiesUnderWay() const;

 private:
  struct Copy {
    std::byte* target;
    std::vector<std::byte> bytes;
  };
  struct Barrier {
    int arrivals;  // In each phase.
    int missing_arrivals;
    int64_t missing_bytes = 0;
    int parity = 0;
    std::vector<Copy> copies;

    void EndPhaseIfComplete();
  };

  Barrier& At(uint32_t barrier);

  std::map<uint32_t, Barrier> barriers_;
};

}  // namespace reprise::emulation
