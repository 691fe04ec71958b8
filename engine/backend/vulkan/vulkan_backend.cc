#include "engine/backend/vulkan/vulkan_backend.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "engine/backend/gpu/step_packer.h"
#include "engine/backend/vulkan/apu_memory.h"
#include "engine/backend/vulkan/attention_geometry.h"
#include "engine/backend/vulkan/executable.h"
#include "engine/backend/vulkan/lowering.h"
#include "engine/backend/vulkan/submission_plan.h"
#include "engine/backend/vulkan/transfers.h"
#include "engine/build_id.h"
#include "spdlog/spdlog.h"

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

// Vulkan does not report the size of a card's cache, so this is a large one's. A software driver is
// not timed, because that would take hours.
TuningOptions TuningFor(const Card& card) {
  return {card.is_software() ? std::numeric_limits<int64_t>::max() : int64_t{64} << 20};
}

std::string DriverOf(const Card& card) {
  const VkPhysicalDeviceProperties& properties = card.properties;
  return Cat(card.name(), " ", properties.vendorID, ":", properties.deviceID, " driver ",
             properties.driverVersion);
}

// There is a file for each kind of card, since one machine may have several. No option widens the
// field of candidates here.
KernelChoices LoadKernelChoices(const Card& card, const std::filesystem::path& folder) {
  const std::string name = Cat("vulkan-", absl::Hex(card.properties.vendorID), "-",
                               absl::Hex(card.properties.deviceID), ".json");
  return {folder.empty() ? "" : folder / name, Cat(DriverOf(card), ", build ", kBuildId), {}};
}

Rounding RoundingOf(const Features& features, KvCacheType kv_cache_type) {
  const int float_bits = features.f16_fragments ? 11 : 24;
  return {.with_f16 = float_bits,
          .with_bf16 = float_bits,
          .with_fp8 = float_bits,
          .with_quantized = 8,
          .integer_run = kUnitValues,
          .attention = 11,
          .kv_cache_type = kv_cache_type};
}

// The default step has 512 rows, which already saturates a card's arithmetic.
BackendInfo Describe(const Card& card, const BackendOptions& options,
                     const std::filesystem::path& root) {
  return {.name = "vulkan",
          .device = card.name(),
          .numerics = Cat("vulkan ", DriverOf(card), ", ", card.features.DescribeArithmetic(),
                          options.eager ? " eager" : ""),
          .is_accelerator = true,
          .shares_host_memory = card.shares_host_memory(),
          .dedicated_bytes = DedicatedBytes(card, root),
          .fusions = {.linear = !options.eager, .rope_kv_write = !options.eager},
          .rounding = RoundingOf(card.features, options.kv_cache_type),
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
        tuning_(overrides.tuning.value_or(TuningFor(device->card()))),
        choices_(LoadKernelChoices(device->card(), options.cache_folder)),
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
                          PlannedGeometriesOf(device_->card().features, graphs)
                              .value_or(std::vector<AttentionGeometry>()));
  }

  absl::StatusOr<std::unique_ptr<Executable>> Compile(const Program& program) override {
    return CompileProgram({*device_, *pipelines_, transfers_, work_limit_}, program, eager_,
                          tuning_, choices_);
  }

  KernelReport SavedKernels(const Program& program) const override {
    if (eager_) return {};
    return choices_.Report(KernelJobsOf(device_->card().features, program));
  }

 private:
  const BackendInfo info_;
  const bool eager_;
  const std::filesystem::path root_;
  const int64_t work_limit_;
  const TuningOptions tuning_;
  KernelChoices choices_;
  const std::unique_ptr<Device> device_;
  const std::unique_ptr<Pipelines> pipelines_;
  Transfers transfers_;
};

}  // namespace
}  // namespace vulkan

absl::StatusOr<std::unique_ptr<Backend>> CreateVulkanBackend(const BackendOptions& options,
                                                             bool allow_software,
                                                             const VulkanOverrides& overrides) {
  ASSIGN_OR_RETURN(auto device, vulkan::Device::Open(options.device, allow_software,
                                                     /*use_matrices=*/!options.eager));
  spdlog::info("vulkan arithmetic: {}", device->card().features.DescribeArithmetic());
  ASSIGN_OR_RETURN(auto pipelines, vulkan::Pipelines::Create(*device, options.cache_folder));
  ASSIGN_OR_RETURN(auto transfers, vulkan::Transfers::Create(*device, options.threads));
  return std::make_unique<vulkan::VulkanBackend>(options, overrides, std::move(device),
                                                 std::move(pipelines), std::move(transfers));
}

}  // namespace reprise
