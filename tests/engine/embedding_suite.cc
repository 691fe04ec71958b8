// Embeddings match sentence-transformers and have the same bits in any step, on every back end.
#include <cmath>
#include <iostream>

#include "engine/checkpoint/random.h"
#include "engine/models/families.h"
#include "nlohmann/json.hpp"
#include "tests/engine/engine_fixture.h"
#include "tests/models/saved_files.h"
#include "tests/support/small_config.h"

namespace reprise {
namespace {

using EmbeddingsOnBackend = EngineFixture;

// tests/models/make_embedding.py describes the file. As with logits, no back end may be worse than
// the original in BF16.
TEST_P(EmbeddingsOnBackend, MatchSentenceTransformers) {
  const auto variants = nlohmann::json::parse(SavedFiles().at("embedding/expected.json"));
  ASSERT_EQ(variants.size(), 3);
  for (const nlohmann::json& variant : variants) {
    SCOPED_TRACE(variant["files"].dump());
    const ModelFolder folder("");
    CopySavedFiles("embedding", folder);
    for (const auto& file : variant["files"].items()) folder.Save(file.key(), file.value().dump());
    ASSERT_OK_AND_ASSIGN(checkpoint_, OpenCheckpoint(FamilyFormats(), folder.path().string()));
    ASSERT_NO_FATAL_FAILURE(Start({}));
    double error = 0;
    for (const nlohmann::json& each : variant["cases"]) {
      EmbeddingFields fields = {.prompt_name = each.value("prompt_name", "")};
      if (each.contains("dimensions")) fields.dimensions = each["dimensions"].get<uint32_t>();
      const Event answer = Ask(*engine_, {.input = {.prompt = each["text"]}, .embedding = fields});
      ASSERT_OK(*answer.end);
      ASSERT_EQ(answer.embedding.size(), each["embedding"].size());
      for (size_t i = 0; i < answer.embedding.size(); ++i)
        error += std::pow(answer.embedding[i] - each["embedding"][i].get<double>(), 2);
    }
    std::cout << "squared error " << error << ", allowed " << variant["bf16_error"] << "\n";
    EXPECT_LT(error, variant["bf16_error"].get<double>());
  }
}

TEST_P(EmbeddingsOnBackend, KeepTheirBitsBesideGenerationInChunksAndFromTheCache) {
  std::vector<Request> requests = {
      Sampled(1, 5, 12),
      {.input = RandomPrompt(2, 40), .embedding = EmbeddingFields()},
      {.input = RandomPrompt(2, 19), .adapter = "a", .embedding = EmbeddingFields()},
      {.input = RandomPrompt(3, 1), .embedding = EmbeddingFields()}};
  const std::vector<AdapterSource> adapters = {{"a", "random:2"}};
  for (const Pooling pooling : {Pooling::kLast, Pooling::kWeightedMean}) {
    checkpoint_ = RandomCheckpoint(pooling == Pooling::kLast ? SmallHybridConfig() : SmallConfig(),
                                   Encoding::kBf16);
    checkpoint_.embedding = EmbeddingConfig{.poolings = {pooling}};
    ASSERT_NO_FATAL_FAILURE(Start({.adapters = adapters, .prefix_cache = false}));
    const std::vector<Event> alone = AskOneByOne(requests);
    ASSERT_EQ(alone[1].embedding.size(), 64);

    ASSERT_NO_FATAL_FAILURE(
        Start({.adapters = adapters, .max_batch_tokens = 13, .kv_cache_tokens = 6 * kPageTokens},
              /*overlap=*/true));
    const int64_t steps_before = engine_->stats().steps;
    ExpectSameTogether(requests, alone);
    EXPECT_LT(engine_->stats().steps - steps_before, 12 + (40 + 19 + 1) / 13) << "none was shared";
    const Event again = Ask(*engine_, requests[1]);
    ASSERT_NO_FATAL_FAILURE(ExpectSameAnswer(again, alone[1]));
    // A mean needs every row.
    EXPECT_EQ(again.end->value().cached_tokens > 0, pooling == Pooling::kLast);
  }
}

INSTANTIATE_TEST_SUITE_P(All, EmbeddingsOnBackend, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
