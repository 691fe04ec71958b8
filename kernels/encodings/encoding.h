// The forms in which a row of weights can be stored.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace reprise {

enum class Encoding { kF32, kF16, kBf16 };

// "f32", "f16" or "bf16".
std::string_view EncodingName(Encoding encoding);

// The size of `count` consecutive values of a row.
int64_t EncodedBytes(Encoding encoding, int64_t count);

// Reads values.size() values from `bytes`, which need not be aligned. Exact.
void Decode(Encoding encoding, const std::byte* bytes, std::span<float> values);

// Writes the nearest value that the encoding has for each of `values`.
void Encode(Encoding encoding, std::span<const float> values, std::byte* bytes);

}  // namespace reprise
