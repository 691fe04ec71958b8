// What the digest of a model's weights does and does not depend on.
#include "engine/checkpoint/weight_hasher.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr Shape kShape = {5, 300};  // Its rows are long enough for XXH3's vector code.
constexpr int kRowBytes = 600;
using Reads = std::vector<std::pair<int, int>>;  // For each read, the first row and the row count.

std::vector<uint8_t> CountingBytes() {
  std::vector<uint8_t> bytes(kShape.rows * kRowBytes);
  std::iota(bytes.begin(), bytes.end(), 0);
  return bytes;
}

uint64_t DigestOf(const std::vector<uint8_t>& bytes, const Reads& reads = {{0, 5}},
                  const std::string& name = "w", Encoding encoding = Encoding::kBf16) {
  const auto read = [&](int64_t first_row, int64_t rows, std::byte* out) {
    std::copy_n(&bytes[first_row * kRowBytes], rows * kRowBytes, reinterpret_cast<uint8_t*>(out));
    return absl::OkStatus();
  };
  const auto find = [&](const std::string&, Shape shape) {
    return WeightSource{shape, encoding, read};
  };
  WeightHasher hasher;
  const WeightSource source = hasher.Watch({.find_tensor = find}).find_tensor(name, kShape).value();
  std::vector<std::byte> out(bytes.size());
  for (const auto& [first_row, rows] : reads) EXPECT_OK(source.read(first_row, rows, out.data()));
  return hasher.digest();
}

TEST(WeightHasherTest, EveryBitCounts) {
  std::vector<uint8_t> bytes = CountingBytes();
  std::set<uint64_t> digests = {DigestOf(bytes)};
  for (uint8_t& byte : bytes) {
    for (int bit = 0; bit < 8; ++bit) {
      byte ^= 1 << bit;
      digests.insert(DigestOf(bytes));
      byte ^= 1 << bit;
    }
  }
  EXPECT_EQ(digests.size(), 1 + 8 * bytes.size());
}

TEST(WeightHasherTest, ARowsPlaceAndAWeightsNameAndEncodingCount) {
  const std::vector<uint8_t> bytes = CountingBytes();
  std::vector<uint8_t> swapped = bytes;
  std::swap_ranges(swapped.data(), &swapped[kRowBytes], &swapped[kRowBytes]);
  EXPECT_NE(DigestOf(swapped), DigestOf(bytes));
  EXPECT_NE(DigestOf(bytes, {{0, 5}}, "v"), DigestOf(bytes));
  EXPECT_NE(DigestOf(bytes, {{0, 5}}, "w", Encoding::kF16), DigestOf(bytes));
}

TEST(WeightHasherTest, HowTheRowsAreReadDoesNotCount) {
  const std::vector<uint8_t> bytes = CountingBytes();
  EXPECT_EQ(DigestOf(bytes, {{3, 2}, {0, 1}, {1, 0}, {1, 2}}), DigestOf(bytes));
  EXPECT_EQ(DigestOf(bytes, {{2, 1}, {0, 5}, {2, 3}}), DigestOf(bytes));
}

}  // namespace
}  // namespace reprise
