// How large the pools of sliding layers are planned, and what an engine makes of them.
#include <utility>

#include "engine/backend/registry.h"
#include "engine/bench/in_process.h"
#include "engine/checkpoint/random.h"
#include "engine/loader/inspect.h"
#include "engine/loader/kv_cache_plan.h"
#include "engine/loader/model.h"
#include "gmock/gmock.h"
#include "tests/engine/harness.h"
#include "tests/engine/same_bits.h"
#include "tests/support/small_config.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr int kContext = 1 << 17;
constexpr int64_t kLayerTokenBytes = 256;  // A key and a value of 64 16-bit numbers.

// Six layers, which slide unless they are listed.
Checkpoint SixLayers(int window, std::vector<int> full_layers) {
  ModelConfig config =
      SmallConfig({.architecture = "mistral", .layers = 6, .max_context = kContext});
  config.sliding_window = window;
  config.full_layers = std::move(full_layers);
  return RandomCheckpoint(config, Encoding::kBf16);
}

struct PlanCase {
  std::vector<int> full_layers = {5};
  ModelOptions options;
  int sequences = 4;
  int context = kContext;
  int64_t layer_tokens = 1 << 30;  // The default share of the free memory holds this many.
  int64_t pool_tokens = 1 << 30;   // The back end's largest pool holds this many.
};

// For a GPU, and a window of 1,024.
KvCachePlan PlanOf(const PlanCase& c) {
  const RecordedModel model = RecordModel(SixLayers(1024, c.full_layers), kTinyVocabulary).value();
  BackendInfo backend = {.is_accelerator = true};
  backend.max_kv_pool_bytes = c.pool_tokens * kLayerTokenBytes;
  return PlanKvCache(backend, model, c.options,
                     {.rows = 512, .sequences = c.sequences, .context = c.context},
                     c.layer_tokens * kLayerTokenBytes * 10 / 9, 0);
}

TEST(SlidingPools, HoldAWindowForEachSequenceAndAShareForTheCache) {
  const KvCachePlan plan = PlanOf({.options = {.kv_cache_tokens = kContext}});
  EXPECT_EQ(plan.pages * kPageTokens, kContext);
  const int tokens = plan.sliding.pages * kPageTokens;
  EXPECT_NEAR(tokens, (4 + 4) * 1024 + 2 * 512 + kContext / 8.0, 8 * 3 * kPageTokens);
  EXPECT_EQ(plan.bytes, (kContext + 5 * tokens) * kLayerTokenBytes);
  EXPECT_TRUE(plan.sliding.has_own_tables);
}

TEST(SlidingPools, AreNoLargerThanTheFullOnesAndThenShareTheirTables) {
  const KvCachePlan plan = PlanOf({.options = {.kv_cache_tokens = 8192}, .sequences = 64});
  EXPECT_EQ(plan.bytes, kLayerTokenBytes * 6 * 8192);
  EXPECT_FALSE(plan.sliding.has_own_tables);
  EXPECT_EQ(PlanOf({.context = 1024}).sliding.window, 0);
}

TEST(SlidingPools, LeaveTheRestOfTheDefaultShareToTheFullOnes) {
  const KvCachePlan plan = PlanOf({.layer_tokens = 1'200'000});
  EXPECT_NEAR(1.0 * plan.bytes / kLayerTokenBytes, 1'200'000, 200);
  EXPECT_GT(plan.pages * kPageTokens, 3 * 200'000);  // Equal pools would hold 200,000.
}

// Equal pools would hold 50,000 tokens, and a window for each sequence would take 262,144.
TEST(SlidingPools, ShrinkToMakeRoomForOneWholeContext) {
  const KvCachePlan plan = PlanOf({.sequences = 256, .layer_tokens = 300'000});
  EXPECT_EQ(plan.pages * kPageTokens, kContext);
  EXPECT_NEAR(1.0 * plan.bytes / kLayerTokenBytes, 300'000, 200);

  const KvCachePlan stated =
      PlanOf({.options = {.max_context = kContext}, .sequences = 256, .layer_tokens = 1000});
  EXPECT_EQ(stated.pages * kPageTokens, kContext);
  EXPECT_EQ(stated.sliding.pages * kPageTokens, 1024 + kPageTokens + 512);
}

TEST(SlidingPools, GetAllTheMemoryIfEveryLayerSlides) {
  const KvCachePlan stated = PlanOf({.full_layers = {}, .options = {.kv_cache_tokens = kContext}});
  EXPECT_EQ(stated.sliding.pages * kPageTokens, kContext);

  const KvCachePlan small = PlanOf({.full_layers = {}, .layer_tokens = 60'000});
  EXPECT_NEAR(small.sliding.pages * kPageTokens, 10'000, 2 * kPageTokens);
  EXPECT_EQ(small.pages * kPageTokens, kContext);
}

TEST(SlidingPools, ByDefaultFitTheBackEndsLargestPoolEvenIfAWindowDoesNot) {
  for (const int pool_tokens : {512, 1024, 4096}) {
    for (const std::vector<int>& full_layers : {std::vector<int>{}, {5}}) {
      const KvCachePlan plan = PlanOf({.full_layers = full_layers, .pool_tokens = pool_tokens});
      EXPECT_EQ(plan.sliding.pages * kPageTokens, pool_tokens);
    }
  }
}

TEST(SlidingPools, AreShownByInspect) {
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateBackend("cpu", {}));
  ASSERT_OK_AND_ASSIGN(const RecordedModel model, RecordModel(SixLayers(20, {5}), kTinyVocabulary));
  ASSERT_OK_AND_ASSIGN(
      const MemoryPlan plan,
      PlanMemory(*backend, model, {.kv_cache_tokens = 1024, .kv_window_tokens = 128}));
  const std::string text = InspectAsText(model, plan);
  for (const char* part : {"KV pool i, 64 pages", "KV pool i, 8 pages", "416.0 KiB  1024 tokens",
                           "160.0 KiB  of it are layers with a window of 20, which hold 128"}) {
    EXPECT_THAT(text, testing::HasSubstr(part));
  }
}

TEST(SlidingPools, RefuseAStepThatWouldWritePastThem) {
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateBackend("cpu", {}));
  ASSERT_OK_AND_ASSIGN(const RecordedModel recorded,
                       RecordModel(SixLayers(20, {5}), kTinyVocabulary));
  ASSERT_OK_AND_ASSIGN(
      const auto model,
      Model::Load(*backend, recorded, {.kv_cache_tokens = 1024, .kv_window_tokens = 128}));
  EXPECT_TRUE(FailsWith(model->Submit({.tokens = {1}, .spans = {{.rows = 1}}, .pages = {8}}),
                        absl::StatusCode::kInvalidArgument, "only 8 pages"));
}

TEST(SlidingPools, LetLongRequestsRunTogetherIfEveryLayerSlides) {
  ASSERT_OK_AND_ASSIGN(const auto engine, Engine::Create({.backend = "cpu", .kv_cache_tokens = 256},
                                                         SixLayers(20, {}), nullptr));
  std::vector<Request> requests(4, {.max_tokens = 200, .ignore_eos = true});
  for (uint32_t i = 0; i < requests.size(); ++i) requests[i].input = RandomPrompt(i, 20);
  for (const Event& answer : AskTogether(*engine, requests)) {
    EXPECT_EQ(answer.token_ids.size(), 200);
  }
  EXPECT_EQ(engine->stats().preemptions, 0);
  ExpectIdle(*engine);
}

TEST(SlidingPools, BoundTheStreamsOfABenchmark) {
  ASSERT_OK_AND_ASSIGN(
      const auto engine,
      Engine::Create({.backend = "cpu", .kv_cache_tokens = 1024, .kv_window_tokens = 128},
                     SixLayers(20, {5}), nullptr));
  EXPECT_OK(RunBench(*engine, {200, 4, 2}));
  EXPECT_TRUE(FailsWith(RunBench(*engine, {200, 4, 3}), absl::StatusCode::kInvalidArgument,
                        "144 tokens in each sliding layer, which holds 128"));
}

}  // namespace
}  // namespace reprise
