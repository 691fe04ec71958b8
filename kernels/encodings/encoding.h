// The forms in which a row of weights can be stored. The quantised ones are in blocks.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace reprise {

enum class Encoding { kF32, kF16, kBf16, kQ8_0, kQ4_0, kQ4_1, kQ5_0, kQ5_1, kQ4_K, kQ5_K, kQ6_K };

inline constexpr std::array kEncodings = {Encoding::kF32,  Encoding::kF16,  Encoding::kBf16,
                                          Encoding::kQ8_0, Encoding::kQ4_0, Encoding::kQ4_1,
                                          Encoding::kQ5_0, Encoding::kQ5_1, Encoding::kQ4_K,
                                          Encoding::kQ5_K, Encoding::kQ6_K};

// Such as "bf16" or "q4_k".
std::string_view EncodingName(Encoding encoding);

// How many values are stored together. A row, and each count below, is a multiple of it.
int BlockValues(Encoding encoding);

inline bool IsQuantized(Encoding encoding) { return BlockValues(encoding) > 1; }

// The size of `count` consecutive values of a row.
int64_t EncodedBytes(Encoding encoding, int64_t count);

// Reads values.size() values from `bytes`, which need not be aligned. Exact.
void Decode(Encoding encoding, const std::byte* bytes, std::span<float> values);

// A float type gets the nearest value that it has for each of `values`, and Q8_0 and Q4_K a close
// fit. The other encodings are only ever read.
void Encode(Encoding encoding, std::span<const float> values, std::byte* bytes);

}  // namespace reprise
