#include "kernels/encodings/encoding.h"

#include <array>
#include <cstring>

#include "kernels/encodings/blocks.h"
#include "kernels/encodings/float16.h"
#include "kernels/encodings/quantize.h"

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

template <typename Block>
void DecodeBlocks(const std::byte* bytes, std::span<float> values) {
  float row_scale = 1;
  if constexpr (block::kHasRowScale<Block>) {
    std::memcpy(&row_scale, bytes, sizeof row_scale);
    bytes += sizeof row_scale;
  }
  for (; !values.empty(); values = values.subspan(Block::kValues), bytes += sizeof(Block)) {
    Block stored;
    std::memcpy(&stored, bytes, sizeof stored);
    for (int first = 0; first < Block::kValues; first += Block::kGroup) {
      for (int i = first; i < first + Block::kGroup; ++i)
        values[i] = block::Value(stored, i, row_scale);
    }
  }
}

template <typename Block, Block (*kQuantize)(std::span<const float, Block::kValues>)>
void EncodeBlocks(std::span<const float> values, std::byte* bytes) {
  for (; !values.empty(); values = values.subspan(Block::kValues), bytes += sizeof(Block)) {
    const Block stored = kQuantize(values.first<Block::kValues>());
    std::memcpy(bytes, &stored, sizeof stored);
  }
}

void EncodeFp8Row(std::span<const float> values, std::byte* bytes) {
  const float scale = QuantizeFp8(values, reinterpret_cast<uint8_t*>(bytes) + sizeof scale);
  std::memcpy(bytes, &scale, sizeof scale);
}

struct Codec {
  std::string_view name;
  int block_values;
  int block_bytes;
  void (*decode)(const std::byte*, std::span<float>);
  void (*encode)(std::span<const float>, std::byte*);  // Null if only decoding exists.
  int row_scale_bytes = 0;
};

template <typename Block>
constexpr Codec Quantized(std::string_view name, decltype(Codec::encode) encode = nullptr) {
  return {name,          Block::kValues,
          sizeof(Block), DecodeBlocks<Block>,
          encode,        block::kHasRowScale<Block> ? int{sizeof(float)} : 0};
}

// Indexed by Encoding.
constexpr std::array<Codec, kEncodings.size()> kCodecs = {{
    {"f32", 1, 4, DecodeEach<float, Identity>, EncodeEach<float, Identity>},
    {"f16", 1, 2, DecodeEach<uint16_t, F16ToFloat>, EncodeEach<uint16_t, FloatToF16>},
    {"bf16", 1, 2, DecodeEach<uint16_t, Bf16ToFloat>, EncodeEach<uint16_t, FloatToBf16>},
    Quantized<block::Q8_0>("q8_0", EncodeBlocks<block::Q8_0, QuantizeQ8_0>),
    Quantized<block::Q4_0>("q4_0"),
    Quantized<block::Q4_1>("q4_1"),
    Quantized<block::Q5_0>("q5_0"),
    Quantized<block::Q5_1>("q5_1"),
    Quantized<block::Q4_K>("q4_k", EncodeBlocks<block::Q4_K, QuantizeQ4_K>),
    Quantized<block::Q5_K>("q5_k"),
    Quantized<block::Q6_K>("q6_k"),
    Quantized<block::Mxfp4>("mxfp4"),
    Quantized<block::Q2_K>("q2_k"),
    Quantized<block::Q3_K>("q3_k"),
    Quantized<block::Iq4_Nl>("iq4_nl"),
    Quantized<block::Iq4_Xs>("iq4_xs"),
    Quantized<block::Nvfp4>("nvfp4"),
    Quantized<block::Fp8>("fp8", EncodeFp8Row),
    Quantized<block::Fp8Block>("fp8_block", EncodeBlocks<block::Fp8Block, QuantizeFp8Block>),
    Quantized<block::Int4<32>>("int4_g32"),
    Quantized<block::Int4<64>>("int4_g64"),
    Quantized<block::Int4<128>>("int4_g128"),
}};

const Codec& CodecOf(Encoding encoding) { return kCodecs[static_cast<size_t>(encoding)]; }

}  // namespace

std::string_view EncodingName(Encoding encoding) { return CodecOf(encoding).name; }

int BlockValues(Encoding encoding) { return CodecOf(encoding).block_values; }

int BlockBytes(Encoding encoding) { return CodecOf(encoding).block_bytes; }

int RowScaleBytes(Encoding encoding) { return CodecOf(encoding).row_scale_bytes; }

int64_t EncodedBytes(Encoding encoding, int64_t width) {
  return RowScaleBytes(encoding) + width / BlockValues(encoding) * BlockBytes(encoding);
}

void Decode(Encoding encoding, const std::byte* bytes, std::span<float> values) {
  CodecOf(encoding).decode(bytes, values);
}

void DecodeRows(Encoding encoding, int64_t width, const std::byte* bytes, std::span<float> values) {
  for (; !values.empty(); values = values.subspan(width), bytes += EncodedBytes(encoding, width)) {
    Decode(encoding, bytes, values.first(width));
  }
}

void Encode(Encoding encoding, std::span<const float> values, std::byte* bytes) {
  CodecOf(encoding).encode(values, bytes);
}

}  // namespace reprise
