// How steps get their token masks, and what happens to a sequence whose mask is late or fails.
#include <map>
#include <string>
#include <vector>

#include "engine/constraint/grammar_cache.h"
#include "engine/scheduler/scheduler.h"
#include "gtest/gtest.h"

namespace reprise {
namespace {

using Tokens = std::vector<int32_t>;

constexpr StepLimits kLimits = {.rows = 128, .sequences = 64, .outputs = 64, .context = 64};
constexpr int32_t kA = 0, kB = 1;  // The vocabulary.
constexpr int kPrompt = 8;
constexpr uint32_t kOnlyA = 1 << kA, kOnlyB = 1 << kB, kBlank = ~uint32_t{0};

template <typename Compose>
Constraint ConstraintOf(const std::string& key, Compose compose) {
  static const Vocabulary vocabulary = [] {
    Vocabulary letters;
    letters.Set(kA, "A");
    letters.Set(kB, "B");
    return letters;
  }();
  static GrammarCache cache(vocabulary, {});
  return {cache.Start(key, compose).value(), 1};
}

Constraint Repeating(const std::string& text) {
  return ConstraintOf(text, [&](GrammarBuilder& b) { return b.Repeat(b.Literal(text)); });
}

// Takes A twenty times, and then matches it in more ways at once than a matcher's limits allow.
Constraint Doomed() {
  return ConstraintOf("doomed", [](GrammarBuilder& b) {
    std::vector<Rule> options(140'000);
    for (Rule& option : options) option = b.Token(kA);
    return b.Sequence({b.Literal(std::string(20, 'A')), b.Repeat(b.Choice(options))});
  });
}

Sequence Letters(int tokens, SequenceOptions options = {}) {
  return {Tokens(kPrompt, kA), kPrompt + tokens, {}, std::nullopt, std::move(options)};
}

class OpenSteps : public testing::Test {
 protected:
  StepBatch Plan() { return scheduler_.Plan(128, DraftPrice{}).batch; }

  void Finish(const std::vector<SequenceMaskJob>& jobs) {
    for (const auto& [id, job] : jobs) scheduler_.AddMasks(id, MakeMasks(job));
  }

  // Commits a step whose samples are `tokens`, and counts what each sequence got.
  void Commit(const Tokens& tokens) {
    std::vector<SampledToken> samples;
    for (const int32_t token : tokens) samples.push_back({.token = token});
    for (const NewToken& token : scheduler_.Commit(samples)) {
      if (token.kind == NewToken::Kind::kSample) ++generated_[token.id];
      if (token.kind == NewToken::Kind::kFailure) failures_[token.id] = token.mask_status;
    }
  }

  // Runs one step, in which every mask is in time and every sample is A. Returns its batch.
  StepBatch RunStep() {
    StepBatch batch = Plan();
    Finish(scheduler_.TakeMaskJobs());
    if (scheduler_.has_open_step()) batch = scheduler_.Seal();
    Commit(Tokens(batch.outputs.size(), kA));
    return batch;
  }

  Scheduler scheduler_{kLimits, 256};
  std::map<SequenceId, int> generated_;
  std::map<SequenceId, absl::Status> failures_;
};

TEST_F(OpenSteps, AStepWithoutMasksIsNeverOpen) {
  scheduler_.Add(1, Letters(5));
  Plan();
  EXPECT_FALSE(scheduler_.has_open_step());
  EXPECT_TRUE(scheduler_.TakeMaskJobs().empty());
}

TEST_F(OpenSteps, AConstrainedRowIsPlannedBeforeItsTokenIsKnown) {
  scheduler_.Add(1, Letters(5, {.constraint = Repeating("AB")}));
  Plan();
  Finish(scheduler_.TakeMaskJobs());
  EXPECT_EQ(scheduler_.Seal().masks, std::vector{kOnlyA});

  EXPECT_EQ(Plan().tokens, Tokens{SampleOfPreviousStep(0)});
  EXPECT_TRUE(scheduler_.TakeMaskJobs().empty());
  EXPECT_TRUE(scheduler_.lacks_masks());
  Commit({kA});
  Finish(scheduler_.TakeMaskJobs());
  EXPECT_FALSE(scheduler_.lacks_masks());
  EXPECT_EQ(scheduler_.Seal().masks, std::vector{kOnlyB});
}

TEST_F(OpenSteps, ALateMaskCostsItsOwnSequenceOneRowAndOthersNothing) {
  scheduler_.Add(1, Letters(30, {.constraint = Repeating("A")}));
  scheduler_.Add(2, Letters(30, {.constraint = Repeating("A")}));
  scheduler_.Add(3, Letters(30));
  Plan();
  const std::vector<SequenceMaskJob> jobs = scheduler_.TakeMaskJobs();
  Finish({jobs.at(1)});
  EXPECT_FALSE(scheduler_.all_wait_for_masks());
  EXPECT_EQ(scheduler_.Seal().masks, (std::vector{kBlank, kOnlyA}));
  Commit({kB, kA, kA});
  for (int step = 0; step < 10; ++step) EXPECT_EQ(RunStep().rows(), 2);
  EXPECT_EQ(generated_, (std::map<SequenceId, int>{{2, 11}, {3, 11}}));

  Finish({jobs.at(0)});
  const StepBatch again = RunStep();
  EXPECT_EQ(again.spans.at(0).first_position, kPrompt - 1);
  EXPECT_EQ(again.spans.at(0).rows, 1);
  EXPECT_EQ(generated_[1], 1);
  EXPECT_EQ(scheduler_.late_masks(), 1);
  EXPECT_TRUE(failures_.empty());
}

TEST_F(OpenSteps, WaitingIsFreeOnlyWhileNobodyElseCanGoOn) {
  scheduler_.Add(1, Letters(5, {.constraint = Repeating("A")}));
  Plan();
  EXPECT_EQ(scheduler_.TakeMaskJobs().size(), 1);
  EXPECT_TRUE(scheduler_.all_wait_for_masks());
  scheduler_.Add(2, Letters(5));
  EXPECT_FALSE(scheduler_.all_wait_for_masks());
  scheduler_.SetSuspended(2, true);
  EXPECT_TRUE(scheduler_.all_wait_for_masks());
}

TEST_F(OpenSteps, ASequenceThatEndsNeedsNoMask) {
  scheduler_.Add(1, Letters(5, {.constraint = Repeating("A")}));
  Plan();
  const std::vector<SequenceMaskJob> jobs = scheduler_.TakeMaskJobs();
  scheduler_.Cancel(1);
  EXPECT_FALSE(scheduler_.lacks_masks());
  scheduler_.Seal();
  Commit({kA});
  Finish(jobs);
  EXPECT_TRUE(generated_.empty());
  EXPECT_EQ(scheduler_.late_masks(), 0);
  EXPECT_EQ(scheduler_.free_pages(), 256);
}

TEST_F(OpenSteps, MasksFailASequenceAtTheSameTokenWithDraftsOrWithout) {
  scheduler_.Add(1, Letters(50, {.constraint = Doomed()}));
  scheduler_.Add(2, Letters(50, {.constraint = Doomed(), .drafts = true}));
  scheduler_.Add(3, Letters(50));
  while (scheduler_.running() + scheduler_.waiting() > 0) RunStep();
  for (const SequenceId id : {1, 2}) {
    EXPECT_EQ(generated_[id], 20);
    EXPECT_TRUE(absl::IsInvalidArgument(failures_[id]));
  }
  EXPECT_GT(scheduler_.draft_totals().accepted, 0);
  EXPECT_EQ(generated_[3], 50);
  EXPECT_EQ(scheduler_.free_pages(), 256);
}

}  // namespace
}  // namespace reprise
