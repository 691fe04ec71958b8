#include "engine/backend/cuda/cuda_backend.h"

#include <cublasLt.h>

#include <algorithm>
#include <filesystem>

#include "engine/backend/cuda/executable.h"
#include "engine/backend/cuda/launch.h"
#include "engine/backend/cuda/runtime.h"
#include "engine/backend/cuda/tuning.h"
#include "engine/backend/cuda/uploader.h"
#include "engine/backend/cuda/workspace.h"
#include "engine/backend/gpu/device_choice.h"
#include "engine/backend/gpu/step_packer.h"
#include "engine/base/available_memory.h"
#include "engine/base/status.h"
#include "engine/build_id.h"
#include "kernels/arithmetic.h"
#include "spdlog/spdlog.h"

namespace reprise {
namespace cuda {
namespace {

// Device memory that FreeBytes leaves out: for the CUDA graphs, cuBLASLt's kernels and workspace,
// the weights that are decoded for it, trials, and the rounding up of each allocation.
constexpr int64_t kReservedBytes = int64_t{1536} << 20;

// The significant bits of a decoded weight. It is rounded to BF16's 8 bits twice: first its scale,
// then the product.
constexpr int kQuantizedBits = 7;

struct Card {
  int index;
  cudaDeviceProp properties;
  int driver_version = 0;
};

// The default is card 0, because the runtime lists the fastest card first.
absl::StatusOr<Card> FindCard(std::string_view wanted) {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) {
    return absl::UnavailableError(
        Cat("found no NVIDIA driver that supports CUDA ", CUDART_VERSION / 1000));
  }
  if (error != cudaSuccess) {
    return absl::UnavailableError(Cat("found no CUDA device: ", cudaGetErrorString(error)));
  }
  std::vector<cudaDeviceProp> devices(count);
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i) {
    RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&devices[i], i), "describing a card"));
    names.emplace_back(devices[i].name);
  }
  ASSIGN_OR_RETURN(const int index, ChooseDevice(names, wanted.empty() ? "0" : wanted));
  const cudaDeviceProp& device = devices[index];
  if (device.major < 8) {
    return absl::UnavailableError(Cat("compute capability 8.0 or newer is needed, and ",
                                      device.name, " has ", device.major, ".", device.minor));
  }
  Card card = {index, device};
  RETURN_IF_ERROR(Check(cudaDriverGetVersion(&card.driver_version), "describing the driver"));
  return card;
}

BackendInfo Describe(const cudaDeviceProp& device, const BackendOptions& options) {
  const std::string numerics =
      Cat("cuda sm_", device.major, device.minor, options.eager ? " eager" : "");
  return {.name = "cuda",
          .device = device.name,
          .numerics = options.fast_matmul ? "" : numerics,
          .is_accelerator = true,
          .shares_host_memory = device.integrated != 0,
          .fusions = {.linear = !options.eager, .rope_kv_write = !options.eager},
          .stacks_matrices = true,
          .rounding = {.with_f32 = 24,
                       .with_f16 = 11,
                       .with_bf16 = 8,
                       .with_fp8 = kQuantizedBits,
                       .with_quantized = kQuantizedBits,
                       .attention = 11,
                       .kv_cache_type = options.kv_cache_type},
          .default_step_rows = 2048,
          .default_step_sequences = 256};
}

bool UsesHopperKernels(const cudaDeviceProp& device, const BackendOptions& options) {
  return options.experimental_kernels && device.major == 9 && HasHopperCode();
}

// There is a file for each kind of card, since one machine may have several.
KernelChoices LoadKernelChoices(const Card& card, const BackendOptions& options) {
  const cudaDeviceProp& device = card.properties;
  BackendOptions used = options;
  used.experimental_kernels = UsesHopperKernels(device, options);
  std::filesystem::path file;
  if (!options.cache_folder.empty()) {
    file = std::filesystem::path(options.cache_folder) / Cat("cuda-sm", device.major, device.minor,
                                                             "-", device.multiProcessorCount, "-",
                                                             device.totalGlobalMem >> 30, ".json");
  }
  return {file,
          Cat(device.name, ", driver ", card.driver_version, ", cuBLASLt ", cublasLtGetVersion(),
              ", build ", kBuildId),
          used};
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Card& card, const BackendOptions& options, Stream stream, Uploader uploader)
      : info_(Describe(card.properties, options)),
        options_(options),
        stream_(std::move(stream)),
        queue_{.card = card.index,
               .stream = stream_.get(),
               .multiprocessors = card.properties.multiProcessorCount,
               .shared_bytes = static_cast<int>(card.properties.sharedMemPerBlockOptin),
               .l2_cache_bytes = card.properties.l2CacheSize,
               .is_hopper = UsesHopperKernels(card.properties, options),
               .overlap = card.properties.major >= 9 && !options.eager},
        uploader_(std::move(uploader)),
        choices_(LoadKernelChoices(card, options)) {}

  const BackendInfo& info() const override { return info_; }

  absl::StatusOr<int64_t> FreeBytes() const override {
    size_t free = 0;
    size_t total = 0;
    RETURN_IF_ERROR(UseCard(queue_.card));
    RETURN_IF_ERROR(Check(cudaMemGetInfo(&free, &total), "measuring free memory"));
    auto bytes = static_cast<int64_t>(free);
    // On an integrated device, CUDA counts the host's file cache as used and ignores cgroup limits,
    // so the host's own figure is used.
    if (info_.shares_host_memory) {
      ASSIGN_OR_RETURN(const int64_t available, AvailableMemory());
      bytes = std::min(available, static_cast<int64_t>(total));
    }
    return std::max<int64_t>(0, bytes - kReservedBytes);
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return NewBuffer({.kind = Buffer::Kind::kPlain, .bytes = bytes});
  }

  absl::StatusOr<std::unique_ptr<Buffer>> AllocateKvPool(Shape heads, int pages) override {
    return NewBuffer({.kind = Buffer::Kind::kKvPool,
                      .bytes = pages * info_.KvPageBytes(heads),
                      .shape = heads,
                      .pages = pages});
  }

  absl::StatusOr<std::unique_ptr<Buffer>> UploadMatrix(const WeightSource& source) override {
    ASSIGN_OR_RETURN(auto buffers, UploadStack({&source, 1}));
    return std::move(buffers[0]);
  }

  absl::StatusOr<std::vector<std::unique_ptr<Buffer>>> UploadStack(
      std::span<const WeightSource> sources) override {
    const auto room_for = [](const WeightSource& source) {
      return RoundUp(Uploader::DeviceBytes(source), 16);  // Kernels read 16 bytes at a time.
    };
    int64_t bytes = Uploader::DeviceBytes(sources.back());
    for (const WeightSource& source : sources.first(sources.size() - 1)) bytes += room_for(source);
    RETURN_IF_ERROR(UseCard(queue_.card));
    ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> stack, AllocateDevice(bytes));
    std::vector<std::unique_ptr<Buffer>> buffers;
    int64_t offset = 0;
    for (const WeightSource& source : sources) {
      const std::shared_ptr<std::byte> memory(stack, stack.get() + offset);
      RETURN_IF_ERROR(uploader_.Upload(source, memory.get()));
      const Buffer::Description description = {.kind = Buffer::Kind::kMatrix,
                                               .bytes = Uploader::DeviceBytes(source),
                                               .shape = source.shape,
                                               .encoding = source.encoding};
      buffers.push_back(std::make_unique<DeviceBuffer>(description, memory));
      offset += room_for(source);
    }
    return buffers;
  }

  absl::Status Write(const Binding& to, std::span<const std::byte> bytes) override {
    RETURN_IF_ERROR(UseCard(queue_.card));
    return CopyAndWait(AddressOf(to), bytes.data(), std::ssize(bytes), cudaMemcpyHostToDevice,
                       queue_.stream);
  }

  absl::Status Read(const Binding& from, std::span<std::byte> bytes) override {
    RETURN_IF_ERROR(UseCard(queue_.card));
    return CopyAndWait(bytes.data(), AddressOf(from), std::ssize(bytes), cudaMemcpyDeviceToHost,
                       queue_.stream);
  }

  int64_t WorkspaceBytes(const Graph& graph, const StepLimits& limits) const override {
    return cuda::WorkspaceBytes(graph, limits);
  }

  int64_t RequestBytes(std::span<const Graph> graphs, const StepLimits& limits) const override {
    // If there are too many geometries, the size does not matter: Compile reports the error.
    return RequestBytesOf(graphs, limits,
                          FinestGeometriesOf(graphs).value_or(std::vector<AttentionGeometry>()));
  }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(const Program& program) override {
    return CompileProgram(queue_, program, options_, choices_);
  }

  KernelReport SavedKernels(const Program& program) const override {
    return choices_.Report(KernelJobsOf(program, options_.kv_cache_type));
  }

 private:
  absl::StatusOr<std::unique_ptr<Buffer>> NewBuffer(const Buffer::Description& description) const {
    RETURN_IF_ERROR(UseCard(queue_.card));
    return DeviceBuffer::Create(description);
  }

  const BackendInfo info_;
  const BackendOptions options_;
  const Stream stream_;
  const Queue queue_;
  const Uploader uploader_;
  KernelChoices choices_;
};

}  // namespace
}  // namespace cuda

absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(const BackendOptions& options) {
  ASSIGN_OR_RETURN(const cuda::Card card, cuda::FindCard(options.device));
  if (options.experimental_kernels && !cuda::UsesHopperKernels(card.properties, options)) {
    spdlog::warn("--experimental-kernels has no effect: this build has none for {}",
                 card.properties.name);
  }
  RETURN_IF_ERROR(cuda::UseCard(card.index));
  ASSIGN_OR_RETURN(cuda::Stream stream, cuda::CreateStream());
  ASSIGN_OR_RETURN(cuda::Uploader uploader, cuda::Uploader::Create(card.index, options.threads));
  return std::make_unique<cuda::CudaBackend>(card, options, std::move(stream), std::move(uploader));
}

}  // namespace reprise
