#include "engine/backend/vulkan/stopwatch.h"

#include <algorithm>
#include <chrono>

namespace reprise::vulkan {

absl::StatusOr<double> MicrosecondsOf(Device& device, const CommandPool::Body& body) {
  ASSIGN_OR_RETURN(const Owned<VkFence> done, device.MakeFence());
  ASSIGN_OR_RETURN(CommandPool pool, CommandPool::Create(device));
  ASSIGN_OR_RETURN(VkCommandBuffer commands, pool.RecordOneShot(body));
  const auto start = std::chrono::steady_clock::now();
  RETURN_IF_ERROR(device.Submit({&commands, 1}, done.get()));
  RETURN_IF_ERROR(device.Wait(done.get(), "timing the card"));
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

absl::StatusOr<double> CopyRateOf(Device& device, int64_t bytes) {
  constexpr int kCopies = 4, kRuns = 5;
  ASSIGN_OR_RETURN(const int64_t free, device.FreeBytes());
  bytes = std::min(bytes, free / 16 * 4);
  if (bytes <= 0) return absl::ResourceExhaustedError("the card has no memory free to time a copy");
  using enum Allocation::Location;
  ASSIGN_OR_RETURN(const Allocation from, Allocation::Create(device, kDevice, bytes));
  ASSIGN_OR_RETURN(const Allocation to, Allocation::Create(device, kDevice, bytes));
  const auto copy_back_and_forth = [&](VkCommandBuffer commands) {
    for (int i = 0; i < kCopies / 2; ++i) {
      AddCopy(commands, from.range(), to.range());
      AddCopy(commands, to.range(), from.range());
    }
    return absl::OkStatus();
  };
  double best = 0;
  for (int run = 0; run < kRuns; ++run) {
    ASSIGN_OR_RETURN(const double microseconds, MicrosecondsOf(device, copy_back_and_forth));
    best = std::max(best, 2.0 * kCopies * bytes / microseconds);
  }
  return best;
}

}  // namespace reprise::vulkan
