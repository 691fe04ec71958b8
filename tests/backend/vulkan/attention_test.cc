// Attention at Vulkan's limits: of head size, of a buffer's range and of a software driver's loops.
#include <algorithm>
#include <vector>

#include "engine/backend/vulkan/attention_geometry.h"
#include "tests/backend/vulkan/fixture.h"

namespace reprise::vulkan {
namespace {

using conformance::Case;
using conformance::Decodes;
using conformance::Prompts;
using enum absl::StatusCode;

// One workgroup takes every chunk. All keys are 0 and only the last page has values, of 1, so a
// row's result is the share of its positions that are on that page.
TEST_P(Vulkan, AttentionAtTheLongestContextAllowedOnASoftwareDriver) {
  constexpr int kContext = 1 << 16, kSize = 128, kGroup = 2;
  const auto compile = [&](int context) {
    Case c;
    const SlotId query = c.NewInput(kGroup * kSize), key = c.NewInput(kSize);
    c.Keep(c.Attend(query, key, c.NewInput(kSize), {1, kGroup, kSize}));
    return Compile(std::move(c), {kPageTokens, 1, 1, context}, 2);
  };
  EXPECT_TRUE(FailsWith(compile(kContext + 1), kUnimplemented, "--max-context of at most 65536"));

  ASSERT_OK_AND_ASSIGN(auto subject, compile(kContext));
  StepBatch batch = {.tokens = std::vector<int32_t>(kPageTokens),
                     .spans = {{.rows = kPageTokens}},
                     .pages = std::vector<int32_t>(kContext / kPageTokens)};
  batch.pages.back() = 1;
  verify::SlotRows inputs = verify::RandomInputs(random_, subject.runner.graph(), batch);
  for (auto& [id, rows] : inputs) std::ranges::fill(rows.values, 0.0F);
  ASSERT_OK(subject.runner.Run(batch, inputs));

  batch.spans[0].first_position = kContext - kPageTokens;
  std::ranges::fill(inputs.rbegin()->second.values, 1.0F);
  ASSERT_OK_AND_ASSIGN(const auto result, subject.runner.Run(batch, inputs));
  for (int row = 0; row < kPageTokens; ++row) {
    EXPECT_FLOAT_EQ(result.rows.begin()->second[row][7],
                    (row + 1.0F) / (kContext - kPageTokens + row + 1));
  }
}

TEST_P(Vulkan, SupportsHeadSizesInStepsOf32AndRefusesOthers) {
  const auto attention = [](int size) {
    Case c;
    const SlotId query = c.NewInput(3 * size), key = c.NewInput(size);
    c.Keep(c.RotateAndAttend(query, key, c.NewInput(size), {1, 3, size}, true).second);
    return c;
  };
  for (const int size : {32, 96, 160, 288}) {
    EXPECT_OK(Check(attention(size), {Decodes({200, 7}), {{.rows = 20}}})) << size;
  }
  for (const int size : {80, 544}) {
    EXPECT_TRUE(FailsWith(Check(attention(size), Prompts({1})), kUnimplemented,
                          Cat("a head size that is a multiple of 32, up to 512; found ", size)));
  }
}

// Gemma 4 31B's full layers. With as many partials as narrower heads get, they would need 258 MiB.
TEST_P(Vulkan, TheWidestAttentionFitsTheGuaranteedBufferRange) {
  ASSERT_NO_FATAL_FAILURE(UseCard(
      [](VkPhysicalDeviceProperties& card) { card.limits.maxStorageBufferRange = 128 << 20; }));
  constexpr conformance::Heads kHeads = {4, 8, 512};
  Case c;
  const SlotId query = c.NewInput(kHeads.query_width()), key = c.NewInput(kHeads.kv_width());
  c.Keep(c.Attend(query, key, c.NewInput(kHeads.kv_width()), kHeads));
  EXPECT_OK(
      Compile(std::move(c), {.rows = 8, .sequences = 8, .outputs = 8, .context = 1 << 16}, 1));
}

TEST(AttentionGeometry, LongStreamsWithWideHeadsAreSplitAsFarAsTheirPartialsFit) {
  Recorder recorder("attend");
  recorder.Output(
      "out", recorder.Attention(recorder.Input("query", 32 * 512), recorder.KvPool(4, 512), 1));
  ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(recorder).Finish());
  ASSERT_OK_AND_ASSIGN(const auto geometries, PlannedGeometriesOf({}, {&graph, 1}));
  constexpr StepLimits kLimits = {.rows = 16, .sequences = 16, .outputs = 16, .context = 32768};
  const auto plan_for = [&](int streams) {
    conformance::Step step(streams);
    for (int i = 0; i < streams; ++i) step[i] = {i, kLimits.context - 1, 1};
    verify::Random random(1);
    AttentionPlan plan;
    PlanAttention(geometries.at(0), kLimits, verify::Sequences(step, random).Batch(step), plan);
    return plan;
  };
  EXPECT_GE(std::ssize(plan_for(1).tasks) * 4, geometries[0].blocks);
  const std::vector<FoldTask> folds = plan_for(16).folds;
  ASSERT_FALSE(folds.empty());
  const FoldTask& last = folds.back();
  EXPECT_LE((last.first_partial + last.partials) * int64_t{32} * (512 + 4) * 4,
            PartialsBytes(geometries[0], kLimits));
}

}  // namespace
}  // namespace reprise::vulkan
