#include "engine/checkpoint/random.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/checkpoint/hybrid_tensors.h"
#include "engine/checkpoint/identity.h"
#include "engine/checkpoint/quantized.h"
#include "kernels/encodings/blocks.h"

namespace reprise {
namespace {

constexpr int kLevels = 256;
constexpr int kValuesPerDraw = 8;  // Each byte of a 64-bit draw picks one value.

// Value i is the level that byte i % 8 of MixBits(seed + i / 8) picks. The levels are encoded once
// and then only copied, which is fast enough to generate a 14B model in seconds.
template <typename Stored>
class Generator {
 public:
  Generator(uint64_t seed, int64_t width, Encoding encoding, ValueRange range)
      : seed_(seed), width_(width) {
    std::array<float, kLevels> levels;
    for (int i = 0; i < kLevels; ++i) {
      levels[i] = range.center + range.reach * (2.0 * i / (kLevels - 1) - 1);
    }
    Encode(encoding, levels, reinterpret_cast<std::byte*>(levels_.data()));
  }

  absl::Status operator()(int64_t first_row, int64_t rows, std::byte* out) const {
    uint64_t index = first_row * width_;
    const uint64_t end = index + rows * width_;
    while (index < end && index % kValuesPerDraw != 0) out = PutOne(index++, out);
    for (; index + kValuesPerDraw <= end; index += kValuesPerDraw) {
      const uint64_t draw = Draw(index);
#pragma GCC unroll 8
      for (int byte = 0; byte < kValuesPerDraw; ++byte) out = Put(draw, byte, out);
    }
    while (index < end) out = PutOne(index++, out);
    return absl::OkStatus();
  }

 private:
  uint64_t Draw(uint64_t index) const { return MixBits(seed_ + index / kValuesPerDraw); }

  std::byte* Put(uint64_t draw, int byte, std::byte* out) const {
    std::memcpy(out, &levels_[(draw >> (8 * byte)) % kLevels], sizeof(Stored));
    return out + sizeof(Stored);
  }

  std::byte* PutOne(uint64_t index, std::byte* out) const {
    return Put(Draw(index), index % kValuesPerDraw, out);
  }

  uint64_t seed_;
  int64_t width_;
  std::array<Stored, kLevels> levels_;
};

// Uses 64-bit FNV-1a, which is simple enough for tests/models/make_expected.py to reproduce.
uint64_t SeedOf(std::string_view name) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : name) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return MixBits(hash);
}

ValueRange RangeOf(std::string_view name, Shape shape) {
  // Norms' weights, and Gemma 4's scales.
  if (name.find("norm") != name.npos || name.ends_with("scale") || name.ends_with("scalar"))
    return {.center = 1, .reach = 0.5};
  if (name.ends_with(kDecayRatesTensor)) return {.center = -0.2, .reach = 0.19};
  if (name.ends_with(".bias") || name.ends_with(kTapsTensor)) return {.reach = 0.5};
  return {.reach = std::sqrt(3.0 / shape.width)};  // A variance of 1 / width.
}

struct Qwen3Size {
  const char* name;
  int layers, hidden_size, mlp_size, query_heads;
  bool tied_embeddings;
  bool has_experts = false;
};

constexpr std::array<Qwen3Size, 7> kQwen3Sizes = {{
    {"qwen3-0.6b", 28, 1024, 3072, 16, true},
    {"qwen3-1.7b", 28, 2048, 6144, 16, true},
    {"qwen3-4b", 36, 2560, 9728, 32, true},
    {"qwen3-8b", 36, 4096, 12288, 32, false},
    {"qwen3-14b", 40, 5120, 17408, 40, false},
    {"qwen3-32b", 64, 5120, 25600, 64, false},
    {"qwen3-30b-a3b", 48, 2048, 6144, 32, false, true},
}};

ModelConfig ConfigOf(const Qwen3Size& size) {
  return {.architecture = size.has_experts ? "qwen3_moe" : "qwen3",
          .layers = size.layers,
          .hidden_size = size.hidden_size,
          .mlp_size = size.mlp_size,
          .query_heads = size.query_heads,
          .kv_heads = size.has_experts ? 4 : 8,
          .head_size = 128,
          .embedding_rows = 151936,
          .max_context = 40960,
          .norm_epsilon = 1e-6F,
          .rope = {.theta = 1e6F},
          .tied_embeddings = size.tied_embeddings,
          .experts =
              size.has_experts ? Experts{.count = 128, .chosen = 8, .mlp_size = 768} : Experts{}};
}

ModelConfig Qwen35Config(bool has_experts) {
  ModelConfig config = {.architecture = has_experts ? "qwen3_5_moe" : "qwen3_5",
                        .layers = has_experts ? 40 : 32,
                        .hidden_size = has_experts ? 2048 : 4096,
                        .mlp_size = has_experts ? 512 : 12288,
                        .query_heads = 16,
                        .kv_heads = has_experts ? 2 : 4,
                        .head_size = 256,
                        .embedding_rows = 248320,
                        .max_context = 262144,
                        .norm_epsilon = 1e-6F,
                        .rope = {.theta = 1e7F, .rotated_size = 64},
                        .delta_net = DeltaNetHeads{.key_heads = 16, .value_heads = 32}};
  for (int layer = 3; layer < config.layers; layer += 4) config.full_layers.push_back(layer);
  if (has_experts)
    config.experts = {.count = 256, .chosen = 8, .mlp_size = 512, .shared_mlp_size = 512};
  return config;
}

// The models that come in BF16, or with ":f16" in F16 and with ":fp8" in FP8.
std::vector<std::pair<std::string, ModelConfig>> FloatModels() {
  std::vector<std::pair<std::string, ModelConfig>> models;
  models.reserve(kQwen3Sizes.size() + 2);
  for (const Qwen3Size& size : kQwen3Sizes) models.emplace_back(size.name, ConfigOf(size));
  models.emplace_back("qwen3.5-9b", Qwen35Config(/*has_experts=*/false));
  models.emplace_back("qwen3.5-35b-a3b", Qwen35Config(/*has_experts=*/true));
  return models;
}

constexpr std::string_view kGptOss = "gpt-oss-20b";

ModelConfig GptOssConfig() {
  const YarnRopeScaling yarn = {.factor = 32,
                                .original_context = 4096,
                                .truncate = false,
                                .attention_factor = YarnAttentionFactor(32)};
  return {.architecture = "gpt_oss",
          .layers = 24,
          .hidden_size = 2880,
          .mlp_size = 2880,
          .query_heads = 64,
          .kv_heads = 8,
          .head_size = 64,
          .embedding_rows = 201088,
          .max_context = 131072,
          .norm_epsilon = 1e-5F,
          .rope = {.theta = 150000, .yarn = yarn},
          .sliding_window = 128,
          .full_layers = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23},
          .experts = {.count = 32, .chosen = 4, .mlp_size = 2880}};
}

// Random codes, with the one exponent that gives a variance of about 1 / width.
WeightSource RandomMxfp4(std::string_view name, Shape shape) {
  constexpr double kCodeDeviation = 5.85;
  const auto exponent =
      static_cast<uint8_t>(128 - std::lround(std::log2(kCodeDeviation * std::sqrt(shape.width))));
  const auto read = [seed = SeedOf(name), blocks = shape.width / block::Mxfp4::kValues, exponent](
                        int64_t first_row, int64_t rows, std::byte* out) {
    for (int64_t i = first_row * blocks; i < (first_row + rows) * blocks; ++i) {
      const std::array draws = {MixBits(seed + 2 * i), MixBits(seed + 2 * i + 1)};
      const block::Mxfp4 block = {exponent, std::bit_cast<block::Bytes<16>>(draws)};
      out = std::ranges::copy(std::as_bytes(std::span(&block, 1)), out).out;
    }
    return absl::OkStatus();
  };
  return {shape, Encoding::kMxfp4, read};
}

// As gpt-oss is published: experts in MXFP4, and all else in BF16.
Checkpoint RandomGptOss() {
  Checkpoint checkpoint = RandomCheckpoint(GptOssConfig(), Encoding::kBf16);
  checkpoint.is_quantized = true;
  checkpoint.find_tensor = [find = std::move(checkpoint.find_tensor)](
                               const std::string& name,
                               Shape shape) -> absl::StatusOr<WeightSource> {
    const bool is_expert = name.find(".experts.") != name.npos && shape.rows > 1;
    return is_expert ? RandomMxfp4(name, shape) : find(name, shape);
  };
  return checkpoint;
}

// Random codes from 2 to 30 of either sign, with the scale that gives a variance of 1 / width.
WeightSource RandomFp8Block(std::string_view name, Shape shape) {
  using block::Fp8Block;
  constexpr double kCodeDeviation = 13.51;
  constexpr uint64_t kRandomBits = 0x9f9f9f9f9f9f9f9f, kSetBits = 0x4040404040404040;
  const auto scale = static_cast<float>(1 / (kCodeDeviation * std::sqrt(shape.width)));
  const auto read = [seed = SeedOf(name), blocks = shape.width / Fp8Block::kValues, scale](
                        int64_t first_row, int64_t rows, std::byte* out) {
    std::array<uint64_t, Fp8Block::kValues / kValuesPerDraw> draws;
    for (int64_t i = first_row * blocks; i < (first_row + rows) * blocks; ++i) {
      for (size_t d = 0; d < draws.size(); ++d)
        draws[d] = (MixBits(seed + i * draws.size() + d) & kRandomBits) | kSetBits;
      const Fp8Block block = {scale, std::bit_cast<block::Bytes<Fp8Block::kValues>>(draws)};
      out = std::ranges::copy(std::as_bytes(std::span(&block, 1)), out).out;
    }
    return absl::OkStatus();
  };
  return {shape, Encoding::kFp8Block, read};
}

// As Qwen publishes FP8: the layers' matrices, except routers and gates, and all else in BF16.
Checkpoint RandomFp8(const ModelConfig& config) {
  Checkpoint checkpoint = RandomCheckpoint(config, Encoding::kBf16);
  checkpoint.is_quantized = true;
  checkpoint.identity = IdentityOf(checkpoint, Digest(EncodingName(Encoding::kFp8Block)));
  checkpoint.find_tensor = [find = std::move(checkpoint.find_tensor)](
                               const std::string& name,
                               Shape shape) -> absl::StatusOr<WeightSource> {
    const bool is_fp8 = shape.rows > 1 && !StaysFloat(name, Encoding::kFp8Block);
    return is_fp8 ? RandomFp8Block(name, shape) : find(name, shape);
  };
  return checkpoint;
}

}  // namespace

WeightSource RandomTensor(std::string_view name, Shape shape, Encoding encoding, ValueRange range) {
  REPRISE_CHECK(!IsQuantized(encoding));
  const uint64_t seed = SeedOf(name);
  if (encoding == Encoding::kF32) {
    return {shape, encoding, Generator<uint32_t>(seed, shape.width, encoding, range)};
  }
  return {shape, encoding, Generator<uint16_t>(seed, shape.width, encoding, range)};
}

Checkpoint RandomCheckpoint(const ModelConfig& config, Encoding encoding) {
  Checkpoint checkpoint{.config = config};
  checkpoint.find_tensor = [encoding](const std::string& name, Shape shape) {
    return RandomTensor(name, shape, encoding, RangeOf(name, shape));
  };
  checkpoint.identity = IdentityOf(checkpoint, Digest(EncodingName(encoding)));
  return checkpoint;
}

absl::StatusOr<Checkpoint> NamedRandomCheckpoint(std::string_view name) {
  if (name == kGptOss) return RandomGptOss();
  std::string names;
  for (const auto& [known, config] : FloatModels()) {
    if (name == known) return RandomCheckpoint(config, Encoding::kBf16);
    if (name == known + ":f16") return RandomCheckpoint(config, Encoding::kF16);
    if (name == known + ":fp8") return RandomFp8(config);
    names += known + ", ";
  }
  return InvalidArgument("there is no random model \"", name, "\"; expected one of ", names,
                         "alone or with :f16 or :fp8, or ", kGptOss);
}

}  // namespace reprise
