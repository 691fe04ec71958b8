// The parts of the CPU back end that are independent of ops: memory and packing.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "engine/backend/cpu/mapped_buffer.h"
#include "engine/base/available_memory.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/panels.h"
#include "tests/support/status_matchers.h"

namespace reprise::cpu {
namespace {

namespace fs = std::filesystem;

TEST(MappedBuffer, KvPoolIsResidentOnlyWhereItWasTouched) {
  constexpr int64_t kBytes = int64_t{64} << 20;
  ASSERT_OK_AND_ASSIGN(const auto pool,
                       MappedBuffer::Create({.kind = Buffer::Kind::kKvPool, .bytes = kBytes}));
  std::byte* data = CpuBuffer::At({pool.get()});
  data[0] = data[kBytes / 2] = data[kBytes - 1] = std::byte{1};
  std::vector<unsigned char> pages(kBytes / getpagesize());
  ASSERT_EQ(mincore(data, kBytes, pages.data()), 0);
  EXPECT_EQ(std::ranges::count_if(pages, [](unsigned char page) { return page & 1; }), 3);
}

TEST(MappedBuffer, MoreThanTheAddressSpaceIsAnError) {
  EXPECT_TRUE(FailsWith(MappedBuffer::Create({.bytes = int64_t{1} << 60}),
                        absl::StatusCode::kResourceExhausted, "1152921504606846976 bytes"));
}

// Runs AvailableMemory on a fake /proc and /sys.
class Memory : public testing::Test {
 protected:
  void SetUp() override {
    Put("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable:    1000 kB\n");
  }
  void TearDown() override { fs::remove_all(root_); }

  void Put(const fs::path& path, std::string_view text) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }
  int64_t Available() const { return AvailableMemory(root_).value_or(-1); }

  const fs::path root_ = fs::path(testing::TempDir()) / Cat("reprise_memory_", getpid());
};

TEST_F(Memory, WithoutALimitIsMemAvailable) {
  EXPECT_EQ(Available(), 1024000);
  Put("proc/self/cgroup", "0::/\n");
  Put("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(Available(), 1024000);
}

TEST_F(Memory, TheTightestCgroupDecidesAndCachedFilesAreFree) {
  Put("proc/self/cgroup", "0::/pod/app\n");
  Put("sys/fs/cgroup/pod/app/memory.max", "800000\n");
  Put("sys/fs/cgroup/pod/app/memory.current", "100000\n");
  EXPECT_EQ(Available(), 700000);
  Put("sys/fs/cgroup/pod/memory.max", "900000\n");
  Put("sys/fs/cgroup/pod/memory.current", "850000\n");
  Put("sys/fs/cgroup/pod/memory.stat", "file 9\ninactive_file 20000\nactive_file 3000\n");
  EXPECT_EQ(Available(), 73000);
  Put("sys/fs/cgroup/pod/memory.current", "990000\n");
  EXPECT_EQ(Available(), 0);
}

TEST_F(Memory, ACgroupV1ContainerSeesItsCgroupAtTheMountPoint) {
  Put("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n");
  Put("sys/fs/cgroup/memory/memory.limit_in_bytes", "500000\n");
  Put("sys/fs/cgroup/memory/memory.usage_in_bytes", "200000\n");
  Put("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 50000\n");
  EXPECT_EQ(Available(), 350000);
}

TEST_F(Memory, WithoutProcIsAnError) {
  EXPECT_TRUE(FailsWith(AvailableMemory(root_ / "none"), absl::StatusCode::kUnavailable, "/proc"));
}

TEST(QueryBlock, VisitsNoChunkBeforeItsWindow) {
  const QueryBlock block = {
      .first_position = 100 * kChunkPositions, .heads = 1, .queries = {0, 2}, .window = 2};
  EXPECT_EQ(block.chunks().first, 99);
  EXPECT_EQ(block.chunks().count, 2);
}

TEST(Panels, Bf16RowsAreInterleavedInPairsAndFilledUpWithZeros) {
  const PanelLayout layout{Encoding::kBf16, 2, 3};
  const uint16_t dense[] = {1, 2, 3, 4, 5, 6};
  std::vector<uint16_t> panel(layout.bytes() / 2);
  Spills spills;
  PackPanel(layout, reinterpret_cast<const std::byte*>(dense), 2,
            reinterpret_cast<std::byte*>(panel.data()), spills);
  std::vector<uint16_t> expected = {1, 2, 4, 5};
  expected.resize(32);
  expected.insert(expected.end(), {3, 0, 6, 0});
  expected.resize(64);
  EXPECT_EQ(panel, expected);
}

TEST(Panels, UnpackingReturnsEveryRow) {
  constexpr int kRows = 21;
  for (const Encoding encoding : {Encoding::kF32, Encoding::kF16, Encoding::kBf16}) {
    for (const int width : {1, 15, 16, 31, 32, 33, 101}) {
      // Whole numbers below 256 are exact in each encoding.
      std::vector<float> values(kRows * width);
      for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
      std::vector<std::byte> dense(EncodedBytes(encoding, kRows * width));
      Encode(encoding, values, dense.data());
      const PanelLayout layout{encoding, kRows, width};
      std::vector<std::byte> packed(layout.bytes());
      Spills spills;
      PackPanel(layout, dense.data(), kPanelRows, packed.data(), spills);
      PackPanel(layout, dense.data() + EncodedBytes(encoding, kPanelRows * width),
                kRows - kPanelRows, packed.data() + layout.panel_bytes(), spills);
      std::vector<float> unpacked(values.size());
      for (int row = 0; row < kRows; ++row) {
        UnpackRow(layout, packed.data(), row, &unpacked[row * width]);
      }
      EXPECT_EQ(unpacked, values) << EncodingName(encoding) << ", width " << width;
    }
  }
}

}  // namespace
}  // namespace reprise::cpu
