// The compression of kernels/cpu/strips.h changes no weight, and no bit of a matmul's result.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cpu/matrices.h"
#include "engine/verify/rows.h"
#include "kernels/encodings/float16.h"
#include "tests/support/status_matchers.h"

namespace reprise::cpu {

namespace emulated_avx512 {
extern const Kernels kKernels;
}

namespace {

// Returns the BF16 bits of number i of a matrix, counted row after row.
using Numbers = std::function<uint16_t(int64_t i)>;

struct PackedMatrix {
  PackedMatrix(Shape shape, const Numbers& numbers, bool in_strips)
      : layout{Encoding::kBf16, shape.rows, shape.width, in_strips} {
    std::vector<uint16_t> dense(shape.rows * shape.width);
    for (int64_t i = 0; i < std::ssize(dense); ++i) dense[i] = numbers(i);
    const auto bytes = std::as_bytes(std::span(dense));
    const WeightSource source =
        verify::WeightInMemory(shape, Encoding::kBf16, {bytes.begin(), bytes.end()});
    buffer = MatrixLoader().Load(source, layout, *ThreadPool::Create(3).value()).value();
  }

  const std::byte* data() const { return CpuBuffer::At({buffer.get()}); }

  std::vector<uint32_t> Times(const Kernels& kernels, const verify::Rows& x) const {
    const MatmulKernels matmul = kernels.matmul(layout);
    verify::Rows prepared(x.count, PreparedStride(x.width));
    for (int64_t r = 0; r < x.count; ++r)
      matmul.prepare(&x[r][0], x.width, {}, {0, RunsOf(x.width)}, &prepared[r][0]);
    std::vector<uint32_t> bits(x.count * layout.rows);
    const Product product = {.weight = data(),
                             .layout = layout,
                             .x = prepared.values.data(),
                             .x_stride = prepared.width,
                             .out = reinterpret_cast<float*>(bits.data())};
    for (int64_t group = 0; group < layout.groups(); ++group) {
      const Range outputs = {group * kGroupRows,
                             std::min<int64_t>(kGroupRows, layout.rows - group * kGroupRows)};
      matmul.multiply(product, MatmulTask(product, {0, x.count}, outputs));
    }
    return bits;
  }

  PanelLayout layout;
  std::unique_ptr<Buffer> buffer;
};

uint16_t Gaussian(int64_t i) {
  std::minstd_rand random(MixBits(i) % 1000003 + 1);
  return FloatToBf16(std::normal_distribution<float>(0, 0.02F)(random));
}

// Numbers with `count` distinct high bytes. Their magnitudes are close, so each one affects a sum.
Numbers WithHighBytes(int count) {
  return [count](int64_t i) {
    const uint64_t choice = MixBits(i) % count;
    return static_cast<uint16_t>((choice % 2 << 7 | (0x3b + choice / 2)) << 8 | MixBits(~i) % 256);
  };
}

const std::map<std::string, Numbers> kKinds = {
    {"bell-shaped", Gaussian},
    {"zeros", [](int64_t) { return uint16_t{0}; }},
    {"1 high byte", WithHighBytes(1)},
    {"16 high bytes", WithHighBytes(16)},
    {"17 high bytes", WithHighBytes(17)},
    {"spilling here and there", [](int64_t i) { return WithHighBytes(i % 448 < 64 ? 40 : 9)(i); }},
};

std::vector<const Kernels*> KernelsWithStrips() {
  std::vector<const Kernels*> all = {&emulated_avx512::kKernels};
#ifdef __x86_64__
  for (const std::string& path : CpuPaths()) {
    if (path == "avx2") all.push_back(&avx2::kKernels);
    if (path == "avx512") all.push_back(&avx512::kKernels);
  }
#endif
  return all;
}

TEST(Strips, UnpackToTheOriginalNumbers) {
  std::map<std::string, Numbers> kinds = kKinds;
  kinds["every number, few to a strip"] = [](int64_t i) { return static_cast<uint16_t>(i); };
  kinds["every number, scattered"] = [](int64_t i) { return static_cast<uint16_t>(i * 40503); };
  constexpr Shape kShape = {515, 128};
  for (const auto& [name, numbers] : kinds) {
    const PackedMatrix matrix(kShape, numbers, true);
    int wrong = 0;
    for (int64_t row = 0; row < kShape.rows; ++row) {
      uint32_t bits[kShape.width];
      UnpackRow(matrix.layout, matrix.data(), row, reinterpret_cast<float*>(bits));
      for (int64_t i = 0; i < kShape.width; ++i) {
        wrong += bits[i] == uint32_t{numbers(row * kShape.width + i)} << 16 ? 0 : 1;
      }
    }
    EXPECT_EQ(wrong, 0) << name;
  }
}

TEST(Strips, MultiplyToTheSameBitsAsPlainPanelsAtEveryRowCount) {
  constexpr Shape kShape = {99, 192};  // Tasks of four panels and of three.
  verify::Random random(1);
  for (const auto& [name, numbers] : kKinds) {
    const PackedMatrix plain(kShape, numbers, false), strips(kShape, numbers, true);
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 17, 64, 65, 257}) {
      const verify::Rows x = verify::RandomRows(random, rows, kShape.width);
      for (const Kernels* kernels : KernelsWithStrips()) {
        EXPECT_EQ(strips.Times(*kernels, x), plain.Times(*kernels, x)) << name << ", " << rows;
      }
    }
  }
}

// Passes take 16 strips, so one strip is left. AVX-512 takes them only for more than 64 rows.
TEST(Strips, MultiplyToTheSameBitsAsPlainPanelsOverSeveralPasses) {
  constexpr Shape kShape = {83, 33 * kStripValues};
  verify::Random random(1);
  for (const char* name : {"16 high bytes", "17 high bytes", "bell-shaped"}) {
    const PackedMatrix plain(kShape, kKinds.at(name), false), strips(kShape, kKinds.at(name), true);
    for (const int rows : {5, 17, 65}) {
      const verify::Rows x = verify::RandomRows(random, rows, kShape.width);
      for (const Kernels* kernels : KernelsWithStrips()) {
        EXPECT_EQ(strips.Times(*kernels, x), plain.Times(*kernels, x)) << name << ", " << rows;
      }
    }
  }
}

// A strip has 1,536 bytes and a table of 16, and 512 more if it spills.
TEST(Strips, TakeThreeQuartersOfTheMemoryUnlessTheySpill) {
  const auto bytes_per_strip = [](const Numbers& numbers) {
    return PackedMatrix({128, 1024}, numbers, true).buffer->description().bytes / 128.0;
  };
  EXPECT_EQ(bytes_per_strip(WithHighBytes(16)), 1552);
  EXPECT_EQ(bytes_per_strip(WithHighBytes(17)), 2064);
  EXPECT_LT(bytes_per_strip(Gaussian), 1552 + 0.02 * 512);
}

}  // namespace
}  // namespace reprise::cpu
