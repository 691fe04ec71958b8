#include "kernels/encodings/encoding.h"

#include <array>
#include <cstring>

#include "kernels/encodings/float16.h"

namespace reprise {
namespace {

float Identity(float value) { return value; }

template <typename Stored, float (*kWiden)(Stored)>
void DecodeEach(const std::byte* bytes, std::span<float> values) {
  for (float& value : values) {
    Stored stored;
    std::memcpy(&stored, bytes, sizeof stored);
    bytes += sizeof stored;
    value = kWiden(stored);
  }
}

template <typename Stored, Stored (*kNarrow)(float)>
void EncodeEach(std::span<const float> values, std::byte* bytes) {
  for (const float value : values) {
    const Stored stored = kNarrow(value);
    std::memcpy(bytes, &stored, sizeof stored);
    bytes += sizeof stored;
  }
}

struct Codec {
  std::string_view name;
  int value_bytes;
  void (*decode)(const std::byte*, std::span<float>);
  void (*encode)(std::span<const float>, std::byte*);
};

// In the order of the enum.
constexpr std::array<Codec, 3> kCodecs = {{
    {"f32", 4, DecodeEach<float, Identity>, EncodeEach<float, Identity>},
    {"f16", 2, DecodeEach<uint16_t, F16ToFloat>, EncodeEach<uint16_t, FloatToF16>},
    {"bf16", 2, DecodeEach<uint16_t, Bf16ToFloat>, EncodeEach<uint16_t, FloatToBf16>},
}};

const Codec& CodecOf(Encoding encoding) { return kCodecs[static_cast<size_t>(encoding)]; }

}  // namespace

std::string_view EncodingName(Encoding encoding) { return CodecOf(encoding).name; }

int64_t EncodedBytes(Encoding encoding, int64_t count) {
  return count * CodecOf(encoding).value_bytes;
}

void Decode(Encoding encoding, const std::byte* bytes, std::span<float> values) {
  CodecOf(encoding).decode(bytes, values);
}

void Encode(Encoding encoding, std::span<const float> values, std::byte* bytes) {
  CodecOf(encoding).encode(values, bytes);
}

}  // namespace reprise
