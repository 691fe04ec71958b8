// Tensors that are large enough for several bands and pieces, read by several threads.
#include "engine/checkpoint/packed/transposer.h"

#include <filesystem>
#include <random>
#include <thread>

#include "gtest/gtest.h"
#include "kernels/arithmetic.h"
#include "tests/support/model_folder.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

int NibbleOf(const void* bytes, int64_t i) {
  return static_cast<const uint8_t*>(bytes)[i / 2] >> (i % 2 * 4) & 15;
}

void ExpectTransposed(const Transposer::Layout& layout) {
  constexpr int kThreads = 3, kColumnsAtOnce = 37, kOffset = 5;
  constexpr int kPlaceIfEvenFirst[] = {0, 4, 1, 5, 2, 6, 3, 7};
  const int nibbles = layout.bits / 4;
  const int64_t row_nibbles = nibbles == 1 ? RoundUp(layout.columns, 8) : layout.columns * nibbles;
  std::string bytes(kOffset + layout.rows * row_nibbles / 2, 0);
  std::minstd_rand random(1);
  for (char& byte : bytes) byte = static_cast<char>(random());
  const ModelFolder folder("");
  folder.Save("tensor", bytes);
  const StoredRows read = std::make_shared<Transposer>()->ColumnsOf(
      {.file = StoredFile::Open(folder.path() / "tensor").value(), .offset = kOffset}, layout);

  const auto check = [&](int64_t column, const uint8_t* found) {
    if (layout.has_even_columns_first) column += kPlaceIfEvenFirst[column % 8] - column % 8;
    for (int64_t i = 0; i < layout.rows * nibbles; ++i) {
      const int64_t stored = i / nibbles * row_nibbles + column * nibbles + i % nibbles;
      if (NibbleOf(found, i) != NibbleOf(&bytes[kOffset], stored)) return false;
    }
    return true;
  };
  const auto read_share = [&](int64_t first) {
    for (; first < layout.columns; first += int64_t{kThreads} * kColumnsAtOnce) {
      const int64_t count = std::min<int64_t>(kColumnsAtOnce, layout.columns - first);
      ASSERT_OK_AND_ASSIGN(const std::vector<uint8_t> found, read(first, count));
      for (int64_t i = 0; i < count; ++i)
        ASSERT_TRUE(check(first + i, &found.at(i * layout.column_bytes()))) << first + i;
    }
  };
  {
    std::jthread threads[kThreads];
    for (int i = 0; i < kThreads; ++i) threads[i] = std::jthread(read_share, i * kColumnsAtOnce);
  }
  // No band is left once all its columns have been read, so another read goes to the file.
  std::filesystem::resize_file(folder.path() / "tensor", kOffset);
  EXPECT_TRUE(FailsWith(read(0, 1), absl::StatusCode::kDataLoss, "shrank"));
}

TEST(TransposerTest, Nibbles) { ExpectTransposed({.rows = 11, .columns = 8403, .bits = 4}); }
TEST(TransposerTest, NibblesWithEvenColumnsFirst) {
  ExpectTransposed({.rows = 264, .columns = 8400, .bits = 4, .has_even_columns_first = true});
}
TEST(TransposerTest, SixteenBits) { ExpectTransposed({.rows = 67, .columns = 2101, .bits = 16}); }
TEST(TransposerTest, ThirtyTwoBits) { ExpectTransposed({.rows = 35, .columns = 2101, .bits = 32}); }

}  // namespace
}  // namespace reprise
