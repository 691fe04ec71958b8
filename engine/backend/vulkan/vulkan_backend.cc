#include "engine/backend/vulkan/vulkan_backend.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/backend/gpu/step_packer.h"
#include "engine/backend/vulkan/apu_memory.h"
#include "engine/backend/vulkan/attention_geometry.h"
#include "engine/backend/vulkan/executable.h"
#include "engine/backend/vulkan/lowering.h"
#include "engine/backend/vulkan/submission_plan.h"
#include "engine/backend/vulkan/transfers.h"

namespace reprise {
namespace vulkan {
namespace {

// Device memory that FreeBytes leaves out: for pipelines, command buffers, the staging of steps and
// the rounding up of each allocation.
constexpr int64_t kOverheadBytes = int64_t{256} << 20;

int64_t DedicatedBytes(const Card& card, const std::filesystem::path& root) {
  const std::optional<ApuMemory> apu = FreeApuMemory(card, root);
  return apu ? std::max<int64_t>(0, apu->reserved - kOverheadBytes) : 0;
}

// The default step has 512 rows, which already saturates a card's arithmetic.
BackendInfo Describe(const Card& card, const BackendOptions& options,
                     const std::filesystem::path& root) {
  const VkPhysicalDeviceProperties& properties = card.properties;
  return {
      .name = "vulkan",
      .device = card.name(),
      .numerics = Cat("vulkan ", card.name(), " ", properties.vendorID, ":", properties.deviceID,
                      " driver ", properties.driverVersion, options.eager ? " eager" : ""),
      .is_accelerator = true,
      .shares_host_memory = card.shares_host_memory(),
      .dedicated_bytes = DedicatedBytes(card, root),
      .fusions = {.linear = !options.eager, .rope_kv_write = !options.eager},
      .rounding = {.attention = 11, .kv_cache_type = options.kv_cache_type},
      .max_kv_pool_bytes = card.max_range_bytes(),
      .default_step_rows = 512,
      .default_step_sequences = 64};
}

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(const BackendOptions& options, const VulkanOverrides& overrides,
                std::unique_ptr<Device> device, std::unique_ptr<Pipelines> pipelines,
                Transfers transfers)
      : info_(Describe(device->card(), options, overrides.root)),
        eager_(options.eager),
        root_(overrides.root),
        work_limit_(overrides.submission_work_limit.value_or(SubmissionLimitOf(device->card()))),
        device_(std::move(device)),
        pipelines_(std::move(pipelines)),
        transfers_(std::move(transfers)) {}

  const BackendInfo& info() const override { return info_; }

  absl::StatusOr<int64_t> FreeBytes() const override {
    ASSIGN_OR_RETURN(const int64_t free, device_->FreeBytes(root_));
    return std::max<int64_t>(0, free - kOverheadBytes);
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return DeviceBuffer::Create(*device_, {.kind = Buffer::Kind::kPlain, .bytes = bytes});
  }

  absl::StatusOr<std::unique_ptr<Buffer>> AllocateKvPool(Shape heads, int pages) override {
    const int64_t page_bytes = info_.KvPageBytes(heads);
    if (pages * page_bytes > info_.max_kv_pool_bytes) {
      return absl::ResourceExhaustedError(
          Cat("the largest buffer that ", info_.device, " allows holds a layer's cache for ",
              info_.max_kv_pool_bytes / page_bytes * kPageTokens, " tokens, and ",
              int64_t{pages} * kPageTokens, " were asked for"));
    }
    // The pool's encoding chooses the shaders that write and read it.
    const bool is_fp8 = info_.rounding.kv_cache_type == KvCacheType::kFp8;
    return DeviceBuffer::Create(*device_, {.kind = Buffer::Kind::kKvPool,
                                           .bytes = pages * page_bytes,
                                           .shape = heads,
                                           .encoding = is_fp8 ? Encoding::kFp8 : Encoding::kF16,
                                           .pages = pages});
  }

  absl::StatusOr<std::unique_ptr<Buffer>> UploadMatrix(const WeightSource& source) override {
    ASSIGN_OR_RETURN(std::unique_ptr<Matrix> matrix,
                     Matrix::Create(*device_, source.shape, source.encoding));
    RETURN_IF_ERROR(transfers_.Upload(source, *matrix));
    return matrix;
  }

  absl::Status Write(const Binding& to, std::span<const std::byte> bytes) override {
    return transfers_.Write(DeviceBuffer::RangeOf(to, std::ssize(bytes)), bytes);
  }

  absl::Status Read(const Binding& from, std::span<std::byte> bytes) override {
    return transfers_.Read(DeviceBuffer::RangeOf(from, std::ssize(bytes)), bytes);
  }

  int64_t WorkspaceBytes(const Graph& graph, const StepLimits& limits) const override {
    int64_t bytes = 0;
    for (const Op& op : graph.ops) {
      bytes = std::max(bytes, vulkan::WorkspaceBytes(graph, op, limits));
    }
    return bytes;
  }

  int64_t RequestBytes(std::span<const Graph> graphs, const StepLimits& limits) const override {
    // If the geometries are refused, the size does not matter: Compile reports the error.
    return RequestBytesOf(graphs, limits,
                          PlannedGeometriesOf(graphs).value_or(std::vector<AttentionGeometry>()));
  }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(const Program& program) override {
    return CompileProgram(*device_, *pipelines_, program, eager_, work_limit_);
  }

 private:
  const BackendInfo info_;
  const bool eager_;
  const std::filesystem::path root_;
  const int64_t work_limit_;
  const std::unique_ptr<Device> device_;
  const std::unique_ptr<Pipelines> pipelines_;
  Transfers transfers_;
};

}  // namespace
}  // namespace vulkan

absl::StatusOr<std::unique_ptr<Backend>> CreateVulkanBackend(const BackendOptions& options,
                                                             bool allow_software,
                                                             const VulkanOverrides& overrides) {
  ASSIGN_OR_RETURN(auto device, vulkan::Device::Open(options.device, allow_software));
  ASSIGN_OR_RETURN(auto pipelines, vulkan::Pipelines::Create(*device, options.cache_folder));
  ASSIGN_OR_RETURN(auto transfers, vulkan::Transfers::Create(*device, options.threads));
  return std::make_unique<vulkan::VulkanBackend>(options, overrides, std::move(device),
                                                 std::move(pipelines), std::move(transfers));
}

}  // namespace reprise
