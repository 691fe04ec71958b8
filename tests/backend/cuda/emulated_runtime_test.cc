// Checks the emulated CUDA runtime against the rules in CUDA's documentation.
#include <functional>
#include <future>

#include "tests/backend/cuda/emulated_test.h"

namespace reprise::emulation {
namespace {

struct AddArgs {
  uint32_t* total;
  uint32_t amount;
};

void AddKernel(AddArgs args) {
  if (threadIdx.x == 0) *args.total += args.amount;
}

class EmulatedRuntimeTest : public KernelTest {
 protected:
  EmulatedRuntimeTest() { words()[0] = 0; }

  cudaError_t Add(uint32_t amount, const Shape& shape = {}) const {
    return Launch(AddKernel, shape, AddArgs{words(), amount});
  }
  cudaError_t BeginCapture() const {
    return cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal);
  }
};

TEST_F(EmulatedRuntimeTest, AStreamWorksOnlyAsFarAsItIsWaitedFor) {
  ASSERT_OK_AND_ASSIGN(const cuda::Event event, cuda::CreateEvent());
  ASSERT_EQ(Add(1), cudaSuccess);
  ASSERT_EQ(cudaEventRecord(event.get(), stream()), cudaSuccess);
  ASSERT_EQ(Add(10), cudaSuccess);
  EXPECT_EQ(words()[0], 0U);
  for (int i = 0; i < 2; ++i) {
    ASSERT_EQ(cudaEventSynchronize(event.get()), cudaSuccess);
    EXPECT_EQ(words()[0], 1U);
  }
  ASSERT_OK(Synchronize());
  EXPECT_EQ(words()[0], 11U);
}

TEST_F(EmulatedRuntimeTest, PinnedMemoryIsReadLateAndPageableMemoryAtOnce) {
  const auto copy_then_reuse = [&](std::byte* staging) {
    *staging = std::byte{1};
    EXPECT_EQ(cudaMemcpyAsync(words(), staging, 1, cudaMemcpyHostToDevice, stream()), cudaSuccess);
    *staging = std::byte{2};
    EXPECT_OK(Synchronize());
    return words()[0];
  };
  ASSERT_OK_AND_ASSIGN(const cuda::PinnedMemory pinned, cuda::AllocatePinned(1));
  EXPECT_EQ(copy_then_reuse(pinned.get()), 2U);
  std::byte pageable;
  EXPECT_EQ(copy_then_reuse(&pageable), 1U);
}

TEST_F(EmulatedRuntimeTest, ACopyMustLieInOneAllocationOnTheSideThatItNames) {
  uint32_t host[2] = {};
  EXPECT_EQ(cudaMemcpyAsync(words() + kWords - 1, host, 8, cudaMemcpyHostToDevice, stream()),
            cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpyAsync(words(), host, 8, cudaMemcpyDeviceToHost, stream()),
            cudaErrorInvalidValue);
}

TEST_F(EmulatedRuntimeTest, CaptureRunsNothingAndFreezesArguments) {
  AddArgs args = {words(), 1};
  ASSERT_EQ(BeginCapture(), cudaSuccess);
  ASSERT_EQ(Launch(AddKernel, {}, args), cudaSuccess);
  args.amount = 100;
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream(), &graph), cudaSuccess);
  cudaGraphExec_t instance = nullptr;
  ASSERT_EQ(cudaGraphInstantiate(&instance, graph, 0), cudaSuccess);
  const cuda::GraphExec owner(instance);
  ASSERT_EQ(cudaGraphDestroy(graph), cudaSuccess);
  for (int i = 0; i < 3; ++i) ASSERT_EQ(cudaGraphLaunch(instance, stream()), cudaSuccess);
  ASSERT_OK(Synchronize());
  EXPECT_EQ(words()[0], 3U);
}

TEST_F(EmulatedRuntimeTest, WaitingOrAllocatingInvalidatesACapture) {
  void* memory = nullptr;
  const std::function<cudaError_t()> calls[] = {
      [&] { return cudaStreamSynchronize(stream()); }, [&] { return cudaMalloc(&memory, 1); },
      [&] { return cudaMallocHost(&memory, 1); }, [&] { return cudaFree(words()); }};
  for (const auto& call : calls) {
    ASSERT_EQ(BeginCapture(), cudaSuccess);
    EXPECT_EQ(BeginCapture(), cudaErrorIllegalState);
    EXPECT_EQ(call(), cudaErrorStreamCaptureUnsupported);
    EXPECT_EQ(Add(1), cudaErrorStreamCaptureInvalidated);
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(stream(), &graph), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(graph, nullptr);
  }
}

TEST_F(EmulatedRuntimeTest, AnotherThreadMayAllocateDuringACaptureButNotEndIt) {
  ASSERT_EQ(BeginCapture(), cudaSuccess);
  std::async(std::launch::async, [&] {
    EXPECT_OK(cuda::AllocateDevice(1));
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(stream(), &graph), cudaErrorStreamCaptureWrongThread);
  }).get();
}

TEST_F(EmulatedRuntimeTest, LaunchesHaveLimits) {
  EXPECT_EQ(Add(1, {.blocks = 0}), cudaErrorInvalidConfiguration);
  EXPECT_EQ(Add(1, {.threads = 1024}), cudaSuccess);
  EXPECT_EQ(Add(1, {.threads = 1056}), cudaErrorInvalidConfiguration);
  const cudaLaunchConfig_t tall = {
      .gridDim = dim3(1, 65536), .blockDim = dim3(kLanes), .stream = stream()};
  EXPECT_EQ(cudaLaunchKernelEx(&tall, AddKernel, AddArgs{}), cudaErrorInvalidConfiguration);
  InstallDevice({.architecture = kSm80});
  EXPECT_EQ(Add(1, {.overlaps = true}), cudaErrorNotSupported);
}

TEST_F(EmulatedRuntimeTest, SharedMemoryPast48KbMustBeAskedFor) {
  const auto kernel = +[](int) {};
  const auto launch = [&](size_t bytes) {
    const cudaLaunchConfig_t config = {
        .blockDim = dim3(kLanes), .dynamicSmemBytes = bytes, .stream = stream()};
    return cudaLaunchKernelEx(&config, kernel, 0);
  };
  const auto allow = [&](int bytes) {
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  EXPECT_EQ(launch(48 << 10), cudaSuccess);
  EXPECT_EQ(launch((48 << 10) + 1), cudaErrorInvalidValue);
  EXPECT_EQ(allow((227 << 10) + 1), cudaErrorInvalidValue);
  EXPECT_EQ(allow(100 << 10), cudaSuccess);
  EXPECT_EQ(launch(100 << 10), cudaSuccess);
  EXPECT_EQ(launch((100 << 10) + 1), cudaErrorInvalidValue);
}

}  // namespace
}  // namespace reprise::emulation
