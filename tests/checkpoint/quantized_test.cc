// --quantize, applied to a checkpoint.
#include "engine/checkpoint/quantized.h"

#include <cmath>
#include <set>

#include "engine/checkpoint/random.h"
#include "engine/checkpoint/weight_views.h"
#include "engine/models/families.h"
#include "engine/models/recorded_model.h"
#include "gtest/gtest.h"
#include "tests/support/read_rows.h"
#include "tests/support/small_config.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

// A model whose matrices have three widths: 256, 96 and 48.
Checkpoint MixedWidths() {
  const ModelConfig config = SmallConfig({.architecture = "llama",
                                          .layers = 1,
                                          .hidden_size = 256,
                                          .mlp_size = 96,
                                          .kv_heads = 2,
                                          .head_size = 24,
                                          .embedding_rows = 10,
                                          .max_context = 16,
                                          .norm_epsilon = 1e-5F});
  return RandomCheckpoint(config, Encoding::kBf16);
}

TEST(QuantizedTest, EachMatrixTakesWhatItsWidthAllowsAndVectorsStay) {
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Quantized(MixedWidths(), Encoding::kQ4_K));
  ASSERT_OK_AND_ASSIGN(const RecordedModel model, RecordModel(checkpoint, 10));
  const auto encoding = [&](const char* name) {
    return model.weights.at(Cat("model.layers.0.", name, ".weight")).source.encoding;
  };
  EXPECT_EQ(encoding("mlp.up_proj"), Encoding::kQ4_K);
  EXPECT_EQ(encoding("mlp.down_proj"), Encoding::kQ8_0);
  EXPECT_EQ(encoding("self_attn.o_proj"), Encoding::kBf16);
  EXPECT_EQ(encoding("input_layernorm"), Encoding::kBf16);
  EXPECT_EQ(model.weights.at(kEmbeddingTensor).loaded_bytes(), 10 * 144);
  EXPECT_EQ(FallbackNote(checkpoint.config, Encoding::kQ4_K),
            "--quantize q4_k: matrices of width 48, not a multiple of 32, stay float; "
            "matrices of width 96, not a multiple of 256, get q8_0");
  EXPECT_EQ(FallbackNote(OpenCheckpoint(FamilyFormats(), "random:qwen3-14b").value().config,
                         Encoding::kQ4_K),
            "");
}

TEST(QuantizedTest, Fp8TakesEveryWidthThatIsAMultipleOf32) {
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Quantized(MixedWidths(), Encoding::kFp8));
  EXPECT_EQ(checkpoint.find_tensor("a", {2, 96}).value().encoding, Encoding::kFp8);
  EXPECT_EQ(checkpoint.find_tensor("b", {2, 48}).value().encoding, Encoding::kBf16);
  EXPECT_EQ(FallbackNote(checkpoint.config, Encoding::kFp8),
            "--quantize fp8: matrices of width 48, not a multiple of 32, stay float");
}

TEST(QuantizedTest, Fp8LeavesTheEmbeddingsAndTheOutputMatrix) {
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Quantized(MixedWidths(), Encoding::kFp8));
  for (const char* name : {kEmbeddingTensor, kOutputTensor}) {
    EXPECT_EQ(checkpoint.find_tensor(name, {10, 256}).value().encoding, Encoding::kBf16);
  }
}

TEST(QuantizedTest, ReadsOneFloatRowAtATimeAndStaysWithinAQuantizationStep) {
  const WeightSource floats = RandomTensor("w", {9, 512}, Encoding::kBf16, {});
  WeightSource watched = floats;
  watched.read = [&](int64_t first_row, int64_t rows, std::byte* out) {
    EXPECT_EQ(rows, 1);
    return floats.read(first_row, rows, out);
  };
  const std::vector<float> expected = ReadRows(floats, 3, 5);
  for (const auto& [encoding, step] : {std::pair(Encoding::kQ8_0, 1.0 / 127),
                                       {Encoding::kQ4_K, 2.0 / 15},
                                       {Encoding::kFp8, 16.0 / 448}}) {
    const std::vector<float> found = ReadRows(Converted(watched, encoding), 3, 5);
    for (size_t i = 0; i < found.size(); ++i) ASSERT_NEAR(found[i], expected[i], step) << i;
  }
}

TEST(QuantizedTest, ChangesTheIdentityAndRefusesAQuantizedModel) {
  const Checkpoint q8_0 = Quantized(MixedWidths(), Encoding::kQ8_0).value();
  const Checkpoint q4_k = Quantized(MixedWidths(), Encoding::kQ4_K).value();
  EXPECT_EQ((std::set{MixedWidths().identity, q8_0.identity, q4_k.identity}.size()), 3);
  EXPECT_TRUE(FailsWith(Quantized(q8_0, Encoding::kQ4_K), absl::StatusCode::kInvalidArgument,
                        "quantised already"));
}

}  // namespace
}  // namespace reprise
