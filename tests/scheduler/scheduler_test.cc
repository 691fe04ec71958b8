#include "engine/scheduler/scheduler.h"

#include <numeric>
#include <vector>

#include "gtest/gtest.h"

namespace reprise {
namespace {

using Ints = std::vector<int32_t>;

constexpr StepLimits kLimits = {.rows = 8, .sequences = 4, .outputs = 4, .context = 64};
constexpr int32_t kSampled = 7;

// Its prompt is 100, 101 and so on.
Sequence Counting(int prompt_tokens, int max_length, const SamplingSettings& settings = {}) {
  Ints prompt(prompt_tokens);
  std::iota(prompt.begin(), prompt.end(), 100);
  return {prompt, max_length, settings};
}

Ints RowsOfSpans(const StepBatch& batch) {
  Ints rows;
  for (const StepBatch::Span& span : batch.spans) rows.push_back(span.rows);
  return rows;
}

// Returns how many tokens the step gave.
size_t Commit(Scheduler& scheduler, size_t outputs) {
  return scheduler.Commit(std::vector<SampledToken>(outputs, {.token = kSampled})).size();
}

StepBatch Step(Scheduler& scheduler) {
  StepBatch batch = scheduler.Plan().batch;
  Commit(scheduler, batch.outputs.size());
  return batch;
}

TEST(Scheduler, ChunksAPromptAndSamplesOnlyItsLastRow) {
  Scheduler scheduler(kLimits, 4);
  scheduler.Add(1, Counting(10, 12));

  const StepBatch first = Step(scheduler);
  EXPECT_EQ(first.tokens, (Ints{100, 101, 102, 103, 104, 105, 106, 107}));
  EXPECT_TRUE(first.outputs.empty());

  const StepBatch second = Step(scheduler);
  EXPECT_EQ(second.tokens, (Ints{108, 109}));
  ASSERT_EQ(second.outputs.size(), 1);
  EXPECT_EQ(second.outputs[0].row, 1);
  EXPECT_EQ(second.outputs[0].position, 9);

  EXPECT_EQ(Step(scheduler).tokens, Ints{kSampled});
  EXPECT_EQ(scheduler.Plan().batch.rows(), 0);
  EXPECT_EQ(scheduler.free_pages(), 4);
}

TEST(Scheduler, StreamsShareAStepWithAPromptAndComeFirst) {
  Scheduler scheduler(kLimits, 16);
  scheduler.Add(1, Counting(2, 64));
  scheduler.Add(2, Counting(3, 64));
  scheduler.Add(3, Counting(11, 64));
  scheduler.Add(4, Counting(2, 64));
  scheduler.Add(5, Counting(1, 64));
  EXPECT_EQ(RowsOfSpans(Step(scheduler)), (Ints{2, 3, 3}));
  EXPECT_EQ(RowsOfSpans(Step(scheduler)), (Ints{1, 1, 6}));
  EXPECT_EQ(RowsOfSpans(Step(scheduler)), (Ints{1, 1, 2, 2}));
  EXPECT_EQ(RowsOfSpans(Step(scheduler)), (Ints{1, 1, 1, 1}));
  EXPECT_EQ(scheduler.waiting(), 1);
}

TEST(Scheduler, PlansOnTheSampleOfAStepInFlight) {
  Scheduler scheduler(kLimits, 8);
  scheduler.Add(1, Counting(2, 3));  // Its only token needs no row.
  scheduler.Add(2, Counting(2, 64));
  scheduler.Plan();
  EXPECT_EQ(scheduler.Plan().batch.tokens, Ints{SampleOfPreviousStep(1)});
  EXPECT_EQ(Commit(scheduler, 2), 2);
  EXPECT_EQ(scheduler.Plan().batch.tokens, Ints{SampleOfPreviousStep(0)});
}

TEST(Scheduler, KeepsACancelledSequencesPagesUntilItsStepsCommit) {
  Scheduler scheduler(kLimits, 4);
  scheduler.Add(1, Counting(2, 64));
  scheduler.Plan();
  scheduler.Plan();
  scheduler.Cancel(1);
  EXPECT_EQ(scheduler.live_pages(), 0);
  EXPECT_EQ(Commit(scheduler, 1), 0);
  EXPECT_EQ(scheduler.free_pages(), 3);
  EXPECT_EQ(Commit(scheduler, 1), 0);
  EXPECT_EQ(scheduler.free_pages(), 4);
}

TEST(Scheduler, PausesTheYoungestWhenPagesRunOutAndResumesIt) {
  Scheduler scheduler({.rows = 64, .sequences = 2, .outputs = 2, .context = 64}, 4);
  scheduler.Add(1, Counting(16, 64));
  scheduler.Add(2, Counting(16, 64));
  for (int length = 16; length <= 32; ++length) EXPECT_EQ(Step(scheduler).outputs.size(), 2);
  for (int length = 33; length < 64; ++length) EXPECT_EQ(RowsOfSpans(Step(scheduler)), Ints{1});
  EXPECT_EQ(scheduler.preemptions(), 1);

  const PlannedStep& resumed = scheduler.Plan();
  EXPECT_EQ(resumed.started, std::vector<SequenceId>{2});
  Ints tokens = Counting(16, 64).tokens();
  tokens.resize(33, kSampled);
  EXPECT_EQ(resumed.batch.tokens, tokens);
}

TEST(Scheduler, ReusesThePagesThatWereFreedLast) {
  Scheduler scheduler({.rows = 64, .sequences = 2, .outputs = 2, .context = 64}, 1000);
  for (SequenceId id = 1; id <= 3; ++id) {
    scheduler.Add(id, Counting(40, 41));
    EXPECT_EQ(Step(scheduler).pages, (Ints{0, 1, 2}));
  }
}

TEST(Scheduler, HoldsAStreamBackWhileItsSeenTokensDoNotFit) {
  constexpr int kPrompt = StepLimits::kSeenTokens / 2;
  Scheduler scheduler({.rows = 2 * kPrompt, .sequences = 2, .outputs = 2, .context = kPrompt + 3},
                      kPrompt);
  scheduler.Add(1, Counting(kPrompt, kPrompt + 3, {.repetition_penalty = 2}));
  scheduler.Add(2, Counting(kPrompt, kPrompt + 3, {.repetition_penalty = 2}));
  EXPECT_EQ(Step(scheduler).seen.size(), StepLimits::kSeenTokens);
  for (const int position : {kPrompt, kPrompt + 1, kPrompt, kPrompt + 1}) {
    const StepBatch batch = Step(scheduler);
    ASSERT_EQ(batch.outputs.size(), 1);
    EXPECT_EQ(batch.outputs[0].position, position);
  }
  EXPECT_EQ(scheduler.running(), 0);
}

}  // namespace
}  // namespace reprise
