// The fixtures for tests on the emulated device.
#pragma once

#include <cstdint>

#include "engine/backend/cuda/runtime.h"
#include "kernels/cuda/common.cuh"
#include "tests/backend/cuda/emulation/device.h"
#include "tests/support/status_matchers.h"

namespace reprise::emulation {

// Installs the default device before and after a test, and fails a test that leaks a resource.
class EmulatedTest : public testing::Test {
 protected:
  EmulatedTest() { InstallDevice({}); }
  ~EmulatedTest() override {
    InstallDevice({});
    EXPECT_EQ(LiveResources(), resources_before_);
  }

 private:
  const int64_t resources_before_ = LiveResources();
};

// For tests that bring their own kernels.
class KernelTest : public EmulatedTest {
 protected:
  static constexpr int kWords = 1024;

  // Device memory is host memory here, so tests look at it directly.
  template <typename T = uint32_t>
  T* words() const {
    return reinterpret_cast<T*>(memory_.get());
  }
  cudaStream_t stream() const { return stream_.get(); }

  struct Shape {
    int blocks = 1;
    int threads = kLanes;
    int shared_bytes = 0;
    bool overlaps = false;
  };
  template <typename Args>
  cudaError_t Launch(void (*kernel)(Args), const Shape& shape, const Args& args) const {
    const cuda::Queue queue = {
        .stream = stream(), .shared_bytes = kSm90.shared_bytes, .overlap = shape.overlaps};
    return cuda::Launch(queue, kernel, dim3(shape.blocks), shape.threads, shape.shared_bytes, args);
  }

  absl::Status Synchronize() const {
    return cuda::Check(cudaStreamSynchronize(stream()), "a test");
  }

  // Runs `kernel` with words() as its argument, and waits for it.
  absl::Status Execute(void (*kernel)(uint32_t*), const Shape& shape) const {
    RETURN_IF_ERROR(cuda::Check(Launch(kernel, shape, words()), "a launch"));
    return Synchronize();
  }

 private:
  const cuda::Stream stream_ = *cuda::CreateStream();
  const cuda::DeviceMemory memory_ = *cuda::AllocateDevice(kWords * sizeof(uint32_t));
};

}  // namespace reprise::emulation
