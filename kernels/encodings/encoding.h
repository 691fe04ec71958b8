// The formats in which a row of weights can be stored, and conversion to and from FP32. blocks.h
// defines the quantised formats.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace reprise {

enum class Encoding {
  kF32,
  kF16,
  kBf16,
  kQ8_0,
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kMxfp4,
  kQ2_K,
  kQ3_K,
  kIq4_Nl,
  kIq4_Xs,
  kNvfp4,
  kFp8,
  kFp8Block,
  kInt4G32,
  kInt4G64,
  kInt4G128
};

inline constexpr std::array kEncodings = {
    Encoding::kF32,     Encoding::kF16,     Encoding::kBf16,     Encoding::kQ8_0,
    Encoding::kQ4_0,    Encoding::kQ4_1,    Encoding::kQ5_0,     Encoding::kQ5_1,
    Encoding::kQ4_K,    Encoding::kQ5_K,    Encoding::kQ6_K,     Encoding::kMxfp4,
    Encoding::kQ2_K,    Encoding::kQ3_K,    Encoding::kIq4_Nl,   Encoding::kIq4_Xs,
    Encoding::kNvfp4,   Encoding::kFp8,     Encoding::kFp8Block, Encoding::kInt4G32,
    Encoding::kInt4G64, Encoding::kInt4G128};

// Such as "bf16" or "q4_k".
std::string_view EncodingName(Encoding encoding);

// The values in one block, or 1 for a float type. A row's width must be a multiple of this number.
int BlockValues(Encoding encoding);
int BlockBytes(Encoding encoding);

// The size of the FP32 scale that comes before a row's blocks, or 0 if the encoding has none.
int RowScaleBytes(Encoding encoding);

inline bool IsQuantized(Encoding encoding) { return BlockValues(encoding) > 1; }

constexpr bool IsFp8(Encoding encoding) {
  return encoding == Encoding::kFp8 || encoding == Encoding::kFp8Block;
}

inline bool HasIntegerCodes(Encoding encoding) { return IsQuantized(encoding) && !IsFp8(encoding); }

// The size in bytes of a row of `width` values.
int64_t EncodedBytes(Encoding encoding, int64_t width);

// Reads a row of values.size() values from `bytes`, which need not be aligned. Exact.
void Decode(Encoding encoding, const std::byte* bytes, std::span<float> values);
// Decode, for consecutive rows of `width` values.
void DecodeRows(Encoding encoding, int64_t width, const std::byte* bytes, std::span<float> values);

// Writes a row of `values` to `bytes`. Float types and FP8 round to nearest, and Q8_0 and Q4_K
// search for a close fit. The other encodings can only be decoded, and must not be passed here.
void Encode(Encoding encoding, std::span<const float> values, std::byte* bytes);

}  // namespace reprise
