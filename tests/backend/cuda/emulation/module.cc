// The entry point of a libreprise_cuda.so for the emulated device, with which the real binary and
// gpu-check run without a card. The variable REPRISE_TEST_DEVICE makes the device special:
//   choosy   Kernels are timed even for a tiny model. cuBLASLt's are the fastest, and their bits
//            depend on the number of rows.
//   wrong    Every kernel does nothing.
//   hanging  No kernel ends.
#include "engine/backend/module.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "engine/backend/cuda/cuda_backend.h"
#include "tests/backend/cuda/emulation/block.h"
#include "tests/backend/cuda/emulation/cupti_hook.h"
#include "tests/backend/cuda/emulation/device.h"

namespace reprise::emulation {
namespace {

// Each kernel lasts 10 us. It starts 1 us after the kernel before it has ended or, if it may
// overlap, 3 us before. It is named after the type of its arguments.
void ReportRunsToCupti(KernelLaunch& launch) {
  static auto* const add_kernel = reinterpret_cast<decltype(&EmulatedCuptiAddKernel)>(
      dlsym(RTLD_DEFAULT, "EmulatedCuptiAddKernel"));
  if (add_kernel == nullptr) return;
  launch.thread = [thread = std::move(launch.thread), name = launch.args.type().name(),
                   overlaps = launch.overlaps] {
    static uint64_t end_ns = 1'000'000;
    if (threadIdx.x + blockIdx.x + blockIdx.y + blockIdx.z == 0) {
      const uint64_t start_ns = overlaps ? end_ns - 3000 : end_ns + 1000;
      end_ns = start_ns + 10'000;
      add_kernel(name, gridDim.x * gridDim.y * gridDim.z, start_ns, end_ns);
    }
    thread();
  };
}

void InstallWantedDevice() {
  const char* variable = std::getenv("REPRISE_TEST_DEVICE");
  const std::string_view kind = variable != nullptr ? variable : "";
  Device device;
  device.on_launch = ReportRunsToCupti;
  if (kind == "choosy") {
    device.l2_cache_bytes = 1 << 10;
    device.algorithms = {Algorithm::kSplitDepthBelow8Rows};
    device.on_launch = [](KernelLaunch& launch) {
      const std::string_view name = launch.args.type().name();
      if (name.find("Matmul") != name.npos) launch.microseconds = 1000;
    };
  } else if (kind == "wrong") {
    device.on_launch = [](KernelLaunch& launch) { launch.thread = [] {}; };
  } else if (kind == "hanging") {
    device.on_launch = [](KernelLaunch& launch) {
      launch.thread = [] {
        while (true) pause();
      };
    };
  }
  InstallDevice(device);
}

}  // namespace
}  // namespace reprise::emulation

void RepriseCreateBackend(const reprise::BackendOptions& options, bool /*allow_software*/,
                          absl::StatusOr<std::unique_ptr<reprise::Backend>>& result) {
  reprise::emulation::InstallWantedDevice();
  result = reprise::CreateCudaBackend(options);
}
