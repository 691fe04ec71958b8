// Which tokens are drafted, how many, and in which steps. simulation_test.cc checks that drafts
// never change an answer.
#include <numeric>
#include <vector>

#include "engine/scheduler/scheduler.h"
#include "gtest/gtest.h"

namespace reprise {
namespace {

using Ints = std::vector<int32_t>;

// `count` tokens from `first` up, and then `rest`.
Ints From(int32_t first, int count, const Ints& rest = {}) {
  Ints tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  tokens.insert(tokens.end(), rest.begin(), rest.end());
  return tokens;
}

NgramDrafter DrafterAfter(const Ints& prompt) {
  NgramDrafter drafter;
  while (!drafter.CatchUp(prompt, prompt.size())) continue;
  return drafter;
}

Ints DraftAfter(const Ints& prompt, int length) {
  return DrafterAfter(prompt).Draft(prompt, length);
}

// 60 tokens, and then the first 20 of them again.
const Ints kQuoting = From(100, 60, From(100, 20));

TEST(NgramDrafter, CopiesWhatFollowedTheLongestMatch) {
  EXPECT_EQ(DraftAfter({1, 2, 3, 4, 5, 6, 9, 3, 4, 7, 1, 2, 3, 4}, 2), (Ints{5, 6}));
  EXPECT_EQ(DraftAfter({9, 1, 2, 1, 2}, 5), (Ints{1, 2, 1, 2, 1}));
  EXPECT_EQ(DraftAfter(From(100, 30, From(100, 10, {7})), 2), (Ints{111, 112})) << "an edit";
  EXPECT_EQ(DrafterAfter(From(100, 30)).Chance(0), 0);
  EXPECT_GT(DrafterAfter(kQuoting).Chance(0), DrafterAfter(From(100, 60, {100, 101})).Chance(0));
}

TEST(NgramDrafter, ReadsALongPromptInPieces) {
  const Ints prompt = From(0, 2 * NgramDrafter::kMaxTokensPerCall, {5, 6});
  NgramDrafter drafter;
  EXPECT_FALSE(drafter.CatchUp(prompt, prompt.size()));
  EXPECT_FALSE(drafter.CatchUp(prompt, prompt.size()));
  ASSERT_TRUE(drafter.CatchUp(prompt, prompt.size()));
  EXPECT_EQ(drafter.Draft(prompt, 2), (Ints{7, 8}));
}

TEST(NgramDrafter, LosesTrustInMatchesThatMissAndRegainsIt) {
  Ints tokens = {1, 2, 3};
  NgramDrafter drafter;
  // Appends `times` repeats of {1, 2}, each followed by a token that grows by `step`.
  const auto chance_after = [&](int times, int32_t next, int step) {
    for (int i = 0; i < times; ++i)
      tokens.insert(tokens.end(), {1000 + next + i, 1, 2, next + i * step});
    tokens.insert(tokens.end(), {5000 + next, 1, 2});
    drafter.CatchUp(tokens, 3);
    tokens.push_back(next);
    return drafter.Chance(0);
  };
  EXPECT_LT(chance_after(40, 100, 1), 0.05);
  EXPECT_GT(chance_after(40, 200, 0), 0.4);
}

TEST(DraftPolicy, AddsRowsWhileTheyRaiseTheTokenRate) {
  const NgramDrafter sure = DrafterAfter(kQuoting),
                     unsure = DrafterAfter(From(100, 60, {100, 101}));
  using Rooms = std::vector<std::pair<const NgramDrafter*, int>>;
  const auto lengths = [](const Rooms& rooms, int rows, DraftPrice price) {
    std::vector<DraftOffer> offers;
    for (const auto& [drafter, room] : rooms) {
      DraftOffer& offer = offers.emplace_back();
      while (offer.length() < room && offer.Extend(drafter->Chance(offer.length()))) continue;
    }
    return ChooseDrafts(offers, rows, price).lengths;
  };
  EXPECT_EQ(lengths({{&sure, 15}, {&unsure, 15}, {}}, 99, {.row_cost = 0.001}), (Ints{15, 1, 0}));
  // The chances are 0.88, 0.77, 0.68, 0.60, 0.53 and 0.46. Four drafted rows give 3.93 tokens in a
  // time of 2, so a fifth, which adds 0.25, pays if its chance is above 0.49. Five give 4.46 tokens
  // in 2.25, and the sixth is below the 0.50 that it would need.
  EXPECT_EQ(lengths({{&sure, 15}}, 99, {.row_cost = 0.25}), Ints{5});
  EXPECT_EQ(lengths({{&unsure, 15}}, 99, {.row_cost = 0.4}), Ints{0});
  EXPECT_EQ(lengths({{&sure, 15}, {&unsure, 15}, {&sure, 1}}, 4, {}), (Ints{3, 0, 1}));
  EXPECT_EQ(lengths({{&sure, 15}, {&unsure, 15}}, 99, {.min_gain = 1.5}), (Ints{15, 0}));
  EXPECT_EQ(lengths(Rooms(4, {&sure, 15}), 99, {.row_cost = 0.25}), Ints(4, 0));
}

class Drafting : public testing::Test {
 protected:
  void Add(const Ints& prompt, bool drafts = true, int max_length = 200) {
    scheduler_.Add(++last_id_, {prompt, max_length, {}, "", {.drafts = drafts}});
  }

  // Plans a step, and returns the number of rows in each span.
  Ints Plan() {
    batch_ = scheduler_.Plan(1000, DraftPrice{}).batch;
    Ints rows;
    for (const StepBatch::Span& span : batch_.spans) rows.push_back(span.rows);
    return rows;
  }

  size_t Commit(const Ints& tokens) {
    std::vector<SampledToken> samples;
    for (const int32_t token : tokens) samples.push_back({.token = token});
    return scheduler_.Commit(samples).size();
  }

  Scheduler scheduler_{{.rows = 200, .sequences = 4, .outputs = 5, .context = 200}, 40};
  SequenceId last_id_ = 0;
  StepBatch batch_;
};

TEST_F(Drafting, TakesSamplesUpToTheFirstMissAndGoesOnFromThere) {
  Add(kQuoting);
  ASSERT_EQ(Plan(), Ints{80});
  Commit({120});
  ASSERT_EQ(Plan(), Ints{5});  // As many as there are outputs.
  EXPECT_EQ(batch_.tokens, From(120, 5));
  EXPECT_EQ(Commit({121, 122, 7, 124, 125}), 3);
  ASSERT_EQ(Plan(), Ints{1});
  EXPECT_EQ(batch_.tokens, Ints{7});
  EXPECT_EQ(batch_.spans[0].first_position, 83);
  EXPECT_EQ(scheduler_.draft_totals().tokens, 4);
  EXPECT_EQ(scheduler_.draft_totals().accepted, 2);
}

TEST_F(Drafting, StopsAtTheLastTokenAndYieldsToAPrompt) {
  Add(kQuoting, true, 85);
  ASSERT_EQ(Plan(), Ints{80});
  Commit({120});
  Add(From(0, 10), false, 11);
  ASSERT_EQ(Plan(), (Ints{1, 10}));
  Commit({121, 0});
  ASSERT_EQ(Plan(), Ints{3});
  EXPECT_EQ(Commit(From(122, 3)), 3);
  EXPECT_EQ(scheduler_.running(), 0);
}

TEST_F(Drafting, OnlyAStreamThatDraftsGivesUpItsOverlap) {
  Add(kQuoting);
  Add(From(0, 10));
  ASSERT_EQ(Plan(), (Ints{80, 10}));
  ASSERT_EQ(Plan(), Ints{1});
  EXPECT_EQ(batch_.tokens, Ints{SampleOfPreviousStep(1)});
  Commit({120, 10});
  ASSERT_EQ(Plan(), (Ints{4, 1}));
  EXPECT_EQ(batch_.tokens, From(120, 4, {SampleOfPreviousStep(0)}));
  Commit({11});
  ASSERT_EQ(Plan(), Ints{1});
  EXPECT_EQ(batch_.tokens, Ints{SampleOfPreviousStep(4)});
}

TEST_F(Drafting, StreamsThatAllDraftShareTheirSteps) {
  Add(kQuoting);
  ASSERT_EQ(Plan(), Ints{80});
  Commit({120});
  ASSERT_EQ(Plan(), Ints{5});
  Add({1});
  ASSERT_EQ(Plan(), Ints{}) << "it should wait for the draft";
  Commit(From(121, 5));
  EXPECT_EQ(Plan(), (Ints{4, 1}));
}

}  // namespace
}  // namespace reprise
