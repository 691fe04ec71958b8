// Requests with different adapters share steps and keep their bits, on every back end.
#include <set>

#include "engine/checkpoint/random.h"
#include "tests/engine/engine_fixture.h"
#include "tests/support/small_config.h"

namespace reprise {
namespace {

using AdaptersOnBackend = EngineFixture;

TEST_P(AdaptersOnBackend, InAMixedStepEachRequestHasTheBitsOfAServerWithOnlyItsAdapter) {
  // Wide enough for the order of a norm's additions to matter.
  checkpoint_ =
      RandomCheckpoint(SmallConfig({.hidden_size = 288, .mlp_size = 64}), Encoding::kBf16);
  const std::vector<AdapterSource> adapters = {
      {"a", "random:3"}, {"b", "random:16:f32"}, {"c", "random:128"}};
  std::vector<Request> requests(4, Sampled(1, 18, 4));
  std::vector<Event> alone;
  std::set<float> scores;
  std::set<std::string> fingerprints;
  for (size_t i = 0; i < requests.size(); ++i) {
    if (i > 0) requests[i].adapter = adapters[i - 1].name;
    ASSERT_NO_FATAL_FAILURE(
        Start({.adapters = i > 0 ? std::vector{adapters[i - 1]} : std::vector<AdapterSource>()}));
    alone.push_back(Ask(*engine_, requests[i]));
    scores.insert(alone[i].logprobs.at(0).top.at(0).logprob);
    fingerprints.insert(alone[i].end->value().fingerprint);
  }
  ASSERT_EQ(scores.size(), 4);
  ASSERT_EQ(fingerprints.size(), 4);

  ASSERT_NO_FATAL_FAILURE(Start({.adapters = adapters}, /*overlap=*/true));
  const int loading_calls = spy_.loading_calls;
  size_t most_mixed = 0;
  spy_.after_step = [&](const StepBatch& batch, std::vector<SampledToken>&) {
    std::set<int32_t> mixed;
    for (const StepBatch::Span& span : batch.spans) mixed.insert(span.adapter);
    most_mixed = std::max(most_mixed, mixed.size());
    return absl::OkStatus();
  };
  // All have one prompt, so a page that two of them shared would show.
  for (const int cached_tokens : {0, 16}) {
    const std::vector<Event> together = AskTogether(*engine_, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      ASSERT_NO_FATAL_FAILURE(ExpectSameAnswer(together[i], alone[i]));
      EXPECT_EQ(together[i].end->value().cached_tokens, cached_tokens);
      EXPECT_EQ(together[i].end->value().fingerprint, alone[i].end->value().fingerprint);
    }
  }
  engine_.reset();
  EXPECT_EQ(most_mixed, 4);
  EXPECT_EQ(spy_.loading_calls, loading_calls);
}

// Adapters, embeddings and a drafting layer each keep some of the model's ops from being fused.
TEST_P(AdaptersOnBackend, AQuantizedModelHasTheSameBitsWithLessFusion) {
  checkpoint_ = RandomCheckpoint(SmallConfig({.layers = 1, .hidden_size = 288, .mlp_size = 64}),
                                 Encoding::kBf16);
  const Request request = Sampled(1, 18, 4);
  ASSERT_NO_FATAL_FAILURE(Start({.quantize = Encoding::kQ8_0}));
  const Event plain = Ask(*engine_, request);
  checkpoint_.embedding = EmbeddingConfig{.poolings = {Pooling::kLast}};
  ASSERT_NO_FATAL_FAILURE(Start({.quantize = Encoding::kQ8_0, .adapters = {{"a", "random:1"}}}));
  ExpectSameAnswer(Ask(*engine_, request), plain);
}

INSTANTIATE_TEST_SUITE_P(All, AdaptersOnBackend, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
