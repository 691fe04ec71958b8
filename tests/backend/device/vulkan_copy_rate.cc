// Prints the card's rate for large copies within its own memory, counting reads and writes. That is
// the bandwidth with which decoding speed is compared.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>

#include "engine/backend/vulkan/commands.h"
#include "tests/backend/device/wanted_device.h"

namespace reprise::vulkan {
namespace {

absl::Status PrintCopyRate() {
  constexpr int kCopies = 4;
  constexpr int kRuns = 5;
  ASSIGN_OR_RETURN(const auto device, Device::Open(WantedDevice(), /*allow_software=*/true));
  ASSIGN_OR_RETURN(const int64_t free, device->FreeBytes());
  const int64_t bytes = std::min<int64_t>(1 << 30, free / 16 * 4);
  ASSIGN_OR_RETURN(const auto from,
                   Allocation::Create(*device, Allocation::Location::kDevice, bytes));
  ASSIGN_OR_RETURN(const auto to,
                   Allocation::Create(*device, Allocation::Location::kDevice, bytes));
  ASSIGN_OR_RETURN(const auto done, device->MakeFence());
  ASSIGN_OR_RETURN(CommandPool pool, CommandPool::Create(*device));
  ASSIGN_OR_RETURN(VkCommandBuffer copies, pool.Record([&](VkCommandBuffer commands) {
    for (int i = 0; i < kCopies / 2; ++i) {
      AddCopy(commands, from.range(), to.range());
      AddCopy(commands, to.range(), from.range());
    }
    return absl::OkStatus();
  }));
  double best = 0;
  for (int run = 0; run < kRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(device->Submit({&copies, 1}, done.get()));
    RETURN_IF_ERROR(device->Wait(done.get(), "copying memory"));
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * kCopies * bytes / seconds.count());
  }
  std::cout << "copy rate: " << static_cast<int>(best) << " GB/s on " << device->card().name()
            << '\n';
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise::vulkan

int main() {
  const absl::Status status = reprise::vulkan::PrintCopyRate();
  if (!status.ok()) std::cerr << "vulkan_copy_rate: " << status.message() << '\n';
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
