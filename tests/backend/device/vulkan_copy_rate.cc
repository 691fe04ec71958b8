// vulkan_copy_rate [MIB]: prints the card's rate for copies of that size, by default 1,024 MiB,
// within its own memory, counting reads and writes. Decoding speed is compared with that rate.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>

#include "absl/strings/numbers.h"
#include "engine/backend/vulkan/commands.h"
#include "tests/backend/device/wanted_device.h"

namespace reprise::vulkan {
namespace {

absl::Status PrintCopyRate(int64_t mebibytes) {
  constexpr int kCopies = 4;
  constexpr int kRuns = 5;
  ASSIGN_OR_RETURN(const auto device, Device::Open(WantedDevice(), /*allow_software=*/true));
  ASSIGN_OR_RETURN(const int64_t free, device->FreeBytes());
  const int64_t bytes = std::min<int64_t>(mebibytes << 20, free / 16 * 4);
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
  std::cout << "copy rate: " << best << " GB/s on " << device->card().name() << '\n';
  return absl::OkStatus();
}

}  // namespace
}  // namespace reprise::vulkan

int main(int argc, char** argv) {
  int mebibytes = 1024;
  const bool is_valid =
      argc == 1 || (argc == 2 && absl::SimpleAtoi(argv[1], &mebibytes) && mebibytes > 0);
  const absl::Status status = is_valid
                                  ? reprise::vulkan::PrintCopyRate(mebibytes)
                                  : absl::InvalidArgumentError("usage: vulkan_copy_rate [MIB]");
  if (!status.ok()) std::cerr << "vulkan_copy_rate: " << status.message() << '\n';
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
