// vulkan_copy_rate [MIB]: prints the card's rate for copies of that size, by default 1,024 MiB,
// within its own memory, counting reads and writes. Decoding speed is compared with that rate.
#include <cstdlib>
#include <iostream>

#include "absl/strings/numbers.h"
#include "engine/backend/vulkan/stopwatch.h"
#include "tests/backend/device/wanted_device.h"

namespace reprise::vulkan {
namespace {

absl::Status PrintCopyRate(int64_t mebibytes) {
  ASSIGN_OR_RETURN(const auto device, Device::Open(WantedDevice(), /*allow_software=*/true));
  ASSIGN_OR_RETURN(const double rate, CopyRateOf(*device, mebibytes << 20));
  std::cout << "copy rate: " << rate / 1e3 << " GB/s on " << device->card().name() << '\n';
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
