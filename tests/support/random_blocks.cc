#include "tests/support/random_blocks.h"

#include <cmath>
#include <utility>
#include <vector>

namespace reprise {
namespace {

// An F16 field of a block: its byte offset, and roughly the root mean square of the integers that
// multiply it.
struct Factor {
  int at;
  float multiple;
};

std::vector<Factor> FactorsOf(Encoding encoding) {
  switch (encoding) {
    case Encoding::kQ8_0:
      return {{0, 74}};
    case Encoding::kQ4_0:
      return {{0, 4.6}};
    case Encoding::kQ4_1:
      return {{0, 8.8}, {2, 1}};
    case Encoding::kQ5_0:
      return {{0, 9.2}};
    case Encoding::kQ5_1:
      return {{0, 18}, {2, 1}};
    case Encoding::kQ4_K:
      return {{0, 8.8 * 36}, {2, 36}};
    case Encoding::kQ5_K:
      return {{0, 18 * 36}, {2, 36}};
    case Encoding::kQ6_K:
      return {{208, 18 * 74}};
    case Encoding::kQ2_K:
      return {{80, 1.9 * 8.8}, {82, 8.8}};
    case Encoding::kQ3_K:
      return {{108, 2.3 * 18}};
    case Encoding::kIq4_Nl:
      return {{0, 68}};
    case Encoding::kIq4_Xs:
      return {{0, 68 * 18}};
    default:
      return {};
  }
}

// From a half to one and a half, or the negative of that.
float AboutOne(verify::Random& random) {
  const float draw = random.Signed();
  return draw + std::copysign(0.5F, draw);
}

// The root mean squares of the codes that random bits give.
constexpr float kE4m3Size = 108, kFp4Size = 6, kInt4Size = 6.5;

void Put(Encoding type, float value, std::byte* at) { Encode(type, {&value, 1}, at); }

// Replaces those of a block's random bits that decide the size of its values.
void SetFactors(verify::Random& random, Encoding encoding, float size, std::byte* block) {
  using enum Encoding;
  if (encoding == kMxfp4) {  // The scale is 2^(exponent - 128).
    *block =
        static_cast<std::byte>(127 + std::lround(std::log2(size / kFp4Size)) + random.Below(3));
  }
  if (encoding == kFp8Block) Put(kF32, AboutOne(random) * size / kE4m3Size, block);
  if (encoding == kInt4G32 || encoding == kInt4G64 || encoding == kInt4G128) {
    for (int group = 0; group < 2; ++group) {
      std::byte* scale = block + BlockValues(encoding) / 2 + 2 * group;
      const bool is_bf16 = random.Below(2) == 0;  // Which the sign bit says.
      const float value = std::abs(AboutOne(random)) * size / kInt4Size;
      Put(is_bf16 ? kBf16 : kF16, is_bf16 ? -value : value, scale);
    }
  }
  const std::vector<Factor> factors = FactorsOf(encoding);
  for (const auto [at, multiple] : factors) {
    const float share = AboutOne(random) / std::sqrt(factors.size());
    Put(kF16, share * size / multiple, block + at);
  }
}

}  // namespace

WeightSource RandomBlocks(verify::Random& random, Shape shape, Encoding encoding, float size,
                          std::optional<uint8_t> fill) {
  const int64_t row_bytes = EncodedBytes(encoding, shape.width);
  std::vector<std::byte> bytes(shape.rows * row_bytes);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(fill.value_or(random.Bits()));
  for (size_t row = 0; row < bytes.size(); row += row_bytes) {
    if (RowScaleBytes(encoding) > 0) {
      const float unscaled = encoding == Encoding::kNvfp4 ? kE4m3Size * kFp4Size / 2 : kE4m3Size;
      Put(Encoding::kF32, AboutOne(random) * size / unscaled, &bytes[row]);
    }
    for (int64_t at = RowScaleBytes(encoding); at < row_bytes; at += BlockBytes(encoding)) {
      SetFactors(random, encoding, size, &bytes[row + at]);
    }
  }
  return verify::WeightInMemory(shape, encoding, std::move(bytes));
}

}  // namespace reprise
