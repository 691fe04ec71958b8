// Models with seeded random weights.
#include "engine/checkpoint/random.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/models/families.h"
#include "gtest/gtest.h"
#include "tests/support/read_rows.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

TEST(RandomTest, AValueDoesNotDependOnHowItIsRead) {
  for (const Encoding encoding : {Encoding::kF32, Encoding::kF16, Encoding::kBf16}) {
    for (const int width : {3, 21}) {
      const WeightSource source = RandomTensor("a", {9, width}, encoding, {});
      const std::vector<float> whole = ReadRows(source, 0, 9);
      for (int row = 0; row < 9; ++row) {
        EXPECT_TRUE(std::ranges::equal(ReadRows(source, row, 1),
                                       std::span(whole).subspan(row * width, width)));
      }
      EXPECT_NE(ReadRows(RandomTensor("b", {9, width}, encoding, {}), 0, 9), whole);
    }
  }
}

TEST(RandomTest, MatricesKeepTheVarianceOfTheirInput) {
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                       OpenCheckpoint(FamilyFormats(), "random:qwen3-14b:f16"));
  ASSERT_OK_AND_ASSIGN(const WeightSource source, checkpoint.find_tensor("w", {5120, 17408}));
  EXPECT_EQ(source.encoding, Encoding::kF16);
  const std::vector<float> row = ReadRows(source, 5119, 1);
  // Four standard deviations of each sum.
  EXPECT_NEAR(std::inner_product(row.begin(), row.end(), row.begin(), 0.0), 1, 0.035);
  EXPECT_NEAR(std::accumulate(row.begin(), row.end(), 0.0), 0, 4);
}

TEST(RandomTest, Fp8IsForTheLayersMatricesAndKeepsTheVariance) {
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                       OpenCheckpoint(FamilyFormats(), "random:qwen3.5-35b-a3b:fp8"));
  EXPECT_TRUE(checkpoint.is_quantized);
  const auto find = [&](const char* name) {
    return checkpoint.find_tensor(name, {4, 17408}).value();
  };
  for (const char* name : {kEmbeddingTensor, kOutputTensor, "model.layers.0.mlp.gate.weight",
                           "model.layers.0.linear_attn.gates.weight"}) {
    EXPECT_EQ(find(name).encoding, Encoding::kBf16) << name;
  }
  const WeightSource source = find("model.layers.0.mlp.experts.up_proj.weight");
  EXPECT_EQ(source.encoding, Encoding::kFp8Block);
  const std::vector<float> row = ReadRows(source, 3, 1);
  EXPECT_TRUE(std::ranges::equal(row, std::span<const float>(AllValues(source)).last(row.size())));
  // Four standard deviations of each sum.
  EXPECT_NEAR(std::inner_product(row.begin(), row.end(), row.begin(), 0.0), 1, 0.042);
  EXPECT_NEAR(std::accumulate(row.begin(), row.end(), 0.0), 0, 4);
}

TEST(RandomTest, IdentityTellsSizesAndEncodingsApart) {
  const auto identity = [](const char* name) {
    return OpenCheckpoint(FamilyFormats(), name).value().identity;
  };
  EXPECT_EQ(identity("random:qwen3-4b"), identity("random:qwen3-4b"));
  EXPECT_NE(identity("random:qwen3-4b"), identity("random:qwen3-4b:f16"));
  EXPECT_NE(identity("random:qwen3-4b"), identity("random:qwen3-4b:fp8"));
  EXPECT_NE(identity("random:qwen3-4b"), identity("random:qwen3-8b"));
}

TEST(RandomTest, AnUnknownNameListsTheKnownOnes) {
  for (const char* name : {"random:", "random:qwen3-7b", "random:qwen3-4b:f8"}) {
    EXPECT_TRUE(FailsWith(OpenCheckpoint(FamilyFormats(), name), absl::StatusCode::kInvalidArgument,
                          "qwen3-0.6b, qwen3-1.7b"));
  }
}

}  // namespace
}  // namespace reprise
