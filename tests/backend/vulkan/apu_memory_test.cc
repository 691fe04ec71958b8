// Memory plans for AMD APUs, with a faked driver, sysfs and /proc/meminfo.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "engine/backend/vulkan/vulkan_backend.h"
#include "engine/checkpoint/random.h"
#include "engine/loader/memory_plan.h"
#include "tests/backend/vulkan/driver_shim.h"
#include "tests/support/status_matchers.h"

namespace reprise::vulkan {
namespace {

constexpr double kGiB = 1 << 30;
constexpr double kOverhead = 0.25;  // What the back end keeps for itself.

// In GiB, as are all the sizes in this file.
struct Machine {
  double reserved;
  double borrowable;
  double host_available;
  double reserved_in_use = 0;
};

constexpr Machine kStrixHalo = {.reserved = 96, .borrowable = 16, .host_available = 28};
constexpr Machine kLaptop = {.reserved = 0.5, .borrowable = 16, .host_available = 12};

class Apu : public testing::Test {
 protected:
  ~Apu() override {
    backend_.reset();
    faults() = {};
    std::filesystem::remove_all(root_);
  }

  void Write(const std::filesystem::path& file, std::string_view text) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text;
  }

  // Returns the back end's free memory.
  double Open(const Machine& machine,
              VkPhysicalDeviceType type = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) {
    const auto bytes = [](double size) { return static_cast<int64_t>(size * kGiB); };
    const std::string files = Cat("sys/bus/pci/devices/", kAmdPciAddress, "/mem_info_");
    Write(files + "vram_total", Cat(bytes(machine.reserved), "\n"));
    Write(files + "vram_used", Cat(bytes(machine.reserved_in_use), "\n"));
    Write(files + "gtt_total", Cat(bytes(machine.borrowable), "\n"));
    Write(files + "gtt_used", "0\n");
    Write("proc/meminfo", Cat("MemAvailable: ", bytes(machine.host_available) / 1024, " kB\n"));
    faults() = {.describe =
                    [type](VkPhysicalDeviceProperties& card) {
                      card.deviceType = type;
                      card.limits.maxStorageBufferRange = 0xffffffff;
                    },
                // As RADV reports it.
                .heap_bytes = bytes(machine.reserved + machine.borrowable) * 2 / 3,
                .amd_compute_units = 40};
    backend_ = CreateVulkanBackend({}, /*allow_software=*/false, {.root = root_}).value();
    return FreeMemory();
  }

  double FreeMemory() const { return backend_->FreeBytes().value() / kGiB; }

  // For Qwen3-14B's shapes with `layers` layers. With its own 40, the weights take 27.5 GiB.
  absl::StatusOr<MemoryPlan> Plan(int layers, const ModelOptions& options = {}) const {
    ASSIGN_OR_RETURN(Checkpoint named, NamedRandomCheckpoint("qwen3-14b"));
    named.config.layers = layers;
    ASSIGN_OR_RETURN(const RecordedModel model,
                     RecordModel(RandomCheckpoint(named.config, Encoding::kBf16), 1000));
    return PlanMemory(*backend_, model, options);
  }

  // What the KV cache takes, as a share of what the rest of the model leaves of `memory`.
  static double KvShare(const MemoryPlan& plan, double memory) {
    const MemoryUse& bytes = plan.bytes;
    return bytes.kv_cache / ((memory - kOverhead) * kGiB - (bytes.total() - bytes.kv_cache));
  }

  const std::filesystem::path root_ = Cat(testing::TempDir(), "apu-", getpid());
  std::unique_ptr<Backend> backend_;
};

TEST_F(Apu, FreeMemoryIsTheReservedPlusWhatTheHostCanLend) {
  EXPECT_EQ(Open(kStrixHalo), 96 + 16 - kOverhead);
  EXPECT_EQ(Open({.reserved = 96, .borrowable = 16, .host_available = 3, .reserved_in_use = 40}),
            56 + 3 - kOverhead);
  EXPECT_EQ(Open(kLaptop), 0.5 + 12 - kOverhead);
}

TEST_F(Apu, ACgroupLimitAppliesOnlyToBorrowedMemory) {
  Write("proc/self/cgroup", "0::/\n");
  Write("sys/fs/cgroup/memory.max", Cat(int64_t{2} << 30, "\n"));
  EXPECT_EQ(Open(kStrixHalo), 96 + 2 - kOverhead);
}

TEST_F(Apu, AModelLargerThanTheHostsMemoryAndTheLocalHeapFits) {
  Open(kStrixHalo);
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, Plan(128));
  EXPECT_GT(plan.bytes.weights, 80 * kGiB);
  EXPECT_OK(plan.fit);
}

TEST_F(Apu, TheKvCacheTakesNineTenthsOfLargeReservedMemoryAndNoneOfTheHosts) {
  Open(kStrixHalo);
  ASSERT_OK_AND_ASSIGN(const MemoryPlan plan, Plan(40, {.max_sequences = 1}));
  EXPECT_NEAR(KvShare(plan, 96), 0.9, 0.001);
}

TEST_F(Apu, WithLittleReservedMemoryTheKvCacheLeavesTheHostHalf) {
  Open(kLaptop);
  ASSERT_OK_AND_ASSIGN(MemoryPlan plan, Plan(4));
  EXPECT_NEAR(KvShare(plan, 12.5), 0.5, 0.001);
  ASSERT_OK_AND_ASSIGN(plan, Plan(4, {.max_context = 1024, .max_sequences = 2}));
  EXPECT_EQ(plan.pages * kPageTokens, 2048);
  ASSERT_OK_AND_ASSIGN(plan, Plan(40));
  EXPECT_TRUE(FailsWith(plan.fit, absl::StatusCode::kResourceExhausted, "has 12.25 GiB free"));
}

TEST_F(Apu, WithoutSysfsNothingIsTakenToBeReserved) {
  Open(kStrixHalo);
  std::filesystem::remove_all(root_ / "sys");
  EXPECT_EQ(FreeMemory(), 28 - kOverhead);
}

// A discrete card's sysfs has the same files, but the memory that it could borrow is across the
// PCIe bus.
TEST_F(Apu, ADiscreteCardKeepsToItsHeap) {
  const Machine machine = {.reserved = 16, .borrowable = 8, .host_available = 12};
  EXPECT_NEAR(Open(machine, VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU), 16 - kOverhead, 0.01);
  EXPECT_EQ(backend_->info().dedicated_bytes, 0);
}

}  // namespace
}  // namespace reprise::vulkan
