// How the work on token masks is divided among steps, and what happens to a sequence whose mask
// fails.
#include <map>
#include <string>
#include <vector>

#include "engine/constraint/grammar_cache.h"
#include "engine/scheduler/scheduler.h"
#include "gtest/gtest.h"

namespace reprise {
namespace {

constexpr StepLimits kLimits = {.rows = 128, .sequences = 64, .outputs = 64, .context = 64};
constexpr int32_t kLetter = 0;

// A grammar that takes the letter `cheap` times, and from then on matches each letter in `ways`
// ways at once. The work of a mask grows with `ways`.
Constraint Ambiguous(int cheap, int ways) {
  static const Vocabulary vocabulary = [] {
    Vocabulary one;
    one.Set(kLetter, "A");
    return one;
  }();
  static GrammarCache cache(vocabulary, {});
  const auto compose = [&](GrammarBuilder& b) {
    std::vector<Rule> options(ways);
    for (Rule& option : options) option = b.Token(kLetter);
    return b.Sequence({b.Literal(std::string(cheap, 'A')), b.Repeat(b.Choice(options))});
  };
  return {cache.Start(std::to_string(cheap) + " " + std::to_string(ways), compose).value(), 1};
}

Sequence Letters(int tokens, SequenceOptions options = {}) {
  return {std::vector<int32_t>(8, kLetter), 8 + tokens, {}, std::nullopt, std::move(options)};
}

// Runs a scheduler until it is empty, with the letter as every sample, and records what happened.
struct Outcome {
  explicit Outcome(Scheduler& scheduler) {
    for (int step = 0; scheduler.running() + scheduler.waiting() > 0; ++step) {
      const StepBatch& batch = scheduler.Plan(128, DraftPrice{}).batch;
      if (batch.rows() == 0) {
        ADD_FAILURE() << "step " << step << " has no rows";
        return;
      }
      most_work = std::max(most_work, scheduler.mask_work());
      const std::vector<SampledToken> samples(batch.outputs.size(), {.token = kLetter});
      for (const NewToken& token : scheduler.Commit(samples)) {
        if (token.kind == NewToken::Kind::kSample) steps[token.id].push_back(step);
        if (token.kind == NewToken::Kind::kFailure) failures[token.id] = token.mask_status;
      }
    }
  }

  std::map<SequenceId, std::vector<int>> steps;  // The step of each token, by sequence.
  std::map<SequenceId, absl::Status> failures;
  int64_t most_work = 0;
};

TEST(Masks, CostlyOnesDelayNeitherUnconstrainedStreamsNorCheapMasks) {
  constexpr int kCostly = 48;
  const Constraint costly = Ambiguous(0, 10'000);
  int64_t one_mask = 0;
  uint32_t mask = 0;
  ASSERT_TRUE(costly.matcher.FillMask({&mask, 1}, &one_mask).ok());
  ASSERT_GT(kCostly * one_mask, 10 * kMaxMaskWorkPerStep);

  Scheduler scheduler(kLimits, 256);
  for (int id = 0; id < kCostly; ++id) scheduler.Add(id, Letters(3, {.constraint = costly}));
  scheduler.Add(100, Letters(50));
  scheduler.Add(101, Letters(50, {.constraint = Ambiguous(0, 1)}));
  Outcome outcome(scheduler);

  EXPECT_LT(outcome.most_work, kMaxMaskWorkPerStep + 2 * one_mask);
  EXPECT_EQ(outcome.steps[100].back() - outcome.steps[100].front(), 49);
  // No mask is known to be cheap until it has been made.
  EXPECT_LE(outcome.steps[101].back() - outcome.steps[101][1], 48 + kCostly);
  EXPECT_EQ(outcome.steps[101].back() - outcome.steps[101][25], 24);
  for (int id = 0; id < kCostly; ++id) EXPECT_EQ(outcome.steps[id].size(), 3) << id;
}

TEST(Masks, CostlyOnesWaitOnlyWhileOthersHaveRows) {
  const Constraint costly = Ambiguous(0, 40'000);
  Scheduler scheduler(kLimits, 256);
  scheduler.Add(1, Letters(4, {.constraint = costly}));
  EXPECT_EQ(Outcome(scheduler).steps[1], (std::vector{0, 1, 2, 3}));
  scheduler.Add(2, Letters(4, {.constraint = costly}));
  scheduler.Add(3, Letters(50));
  EXPECT_GE(Outcome(scheduler).steps[2].back(), 9);
}

TEST(Masks, FailASequenceAtTheSameTokenWithDraftsOrWithout) {
  const Constraint doomed = Ambiguous(20, 140'000);
  Scheduler scheduler(kLimits, 256);
  scheduler.Add(1, Letters(50, {.constraint = doomed}));
  scheduler.Add(2, Letters(50, {.constraint = doomed, .drafts = true}));
  scheduler.Add(3, Letters(50));
  Outcome outcome(scheduler);
  for (const SequenceId id : {1, 2}) {
    EXPECT_EQ(outcome.steps[id].size(), 20);
    EXPECT_TRUE(absl::IsInvalidArgument(outcome.failures[id]));
  }
  EXPECT_GT(scheduler.draft_totals().accepted, 0);
  EXPECT_EQ(outcome.steps[3].size(), 50);
  EXPECT_EQ(scheduler.free_pages(), 256);
}

}  // namespace
}  // namespace reprise
