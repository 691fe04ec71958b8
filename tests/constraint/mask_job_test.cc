// What a MaskJob gives for drafts and for tool calls, and which jobs count as quick.
#include "engine/constraint/mask_job.h"

#include <string>
#include <vector>

#include "engine/constraint/grammar_cache.h"
#include "kernels/sampling.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using Tokens = std::vector<int32_t>;
using Words = std::vector<uint32_t>;

constexpr int32_t kA = 0, kB = 1;
constexpr uint32_t kOnlyA = 1 << kA, kOnlyB = 1 << kB, kEither = kOnlyA | kOnlyB;

Vocabulary TwoLetters() {
  Vocabulary letters;
  letters.Set(kA, "A");
  letters.Set(kB, "B");
  return letters;
}

class MaskJobs : public testing::Test {
 protected:
  Matcher Repeating(const std::string& text) {
    return cache_.Start(text, [&](GrammarBuilder& b) { return b.Repeat(b.Literal(text)); }).value();
  }

  // Takes B, and then matches each A in `ways` ways at once. The work grows with `ways`.
  Constraint Ambiguous(int ways) {
    const auto compose = [&](GrammarBuilder& b) {
      std::vector<Rule> options(ways);
      for (Rule& option : options) option = b.Token(kA);
      return b.Sequence({b.Literal("B"), b.Repeat(b.Choice(options))});
    };
    return {cache_.Start(std::to_string(ways), compose).value(), 1};
  }

  const Vocabulary vocabulary_ = TwoLetters();
  GrammarCache cache_{vocabulary_, {}};
};

TEST_F(MaskJobs, ADraftIsCutWhereTheGrammarRefusesIt) {
  const Masks masks = MakeMasks({{Repeating("AAB"), 1}, {kA}, {kA, kB, kB, kA}});
  ASSERT_OK(masks.status);
  EXPECT_EQ(masks.draft, (Tokens{kA, kB}));
  EXPECT_EQ(masks.words, (Words{kOnlyA, kOnlyB, kOnlyA}));
  EXPECT_TRUE(masks.call_words.empty());
  // The next job starts after the first one's tokens, and before its draft.
  EXPECT_EQ(MakeMasks({masks.constraint, {kA}}).words, Words{kOnlyB});
}

TEST_F(MaskJobs, TheCallMatcherLimitsNothingAndGoesWithTheFirstTokenThatItRefuses) {
  const auto any = [](GrammarBuilder& b) {
    return b.Repeat(b.Choice({b.Literal("A"), b.Literal("B")}));
  };
  const Masks masks =
      MakeMasks({{cache_.Start("any", any).value(), 1, Repeating("AB")}, {}, {kA, kA, kB}});
  EXPECT_EQ(masks.words, Words(4, kEither));
  EXPECT_EQ(masks.call_words, (Words{kOnlyA, kOnlyB, 0, 0}));
  EXPECT_EQ(MakeMasks({masks.constraint, {kA, kB}}).call_words, Words{kOnlyA});
  EXPECT_TRUE(MakeMasks({masks.constraint, {kA, kA}}).call_words.empty());
}

TEST_F(MaskJobs, AQuickWorkerGivesUpACostlyMaskButNeverFailsIt) {
  EXPECT_EQ(MakeMasksIfQuick({Ambiguous(10), {kB, kA}}).value().words, Words{kOnlyA});
  const MaskJob costly = {Ambiguous(40'000), {kB, kA}};
  EXPECT_FALSE(MakeMasksIfQuick(costly));
  EXPECT_EQ(MakeMasks(costly).words, Words{kOnlyA});
}

TEST_F(MaskJobs, ACostlyDraftDoesNotMakeTheFirstMaskSlow) {
  const Masks masks = MakeMasksIfQuick({Ambiguous(40'000), {}, {kB, kA, kA}}).value();
  EXPECT_TRUE(masks.draft.empty());
  EXPECT_EQ(masks.words, Words{kOnlyB});
}

TEST_F(MaskJobs, AMaskOverTheLimitsIsAnError) {
  const Masks masks = MakeMasks({Ambiguous(140'000), {kB}, {kA}});
  EXPECT_TRUE(FailsWith(masks.status, absl::StatusCode::kInvalidArgument, "limit"));
  EXPECT_TRUE(masks.words.empty());
}

// A broad pattern walks the whole vocabulary once, and is charged for that at every mask.
TEST(MaskJobsWithManyTokens, WorkThatTheIndexHasCachedLeavesAMaskQuick) {
  Vocabulary vocabulary;
  for (int32_t token = 0; token < kQuickMaskSteps; ++token)
    vocabulary.Set(token, std::to_string(token));
  GrammarCache cache(vocabulary, {});
  ASSERT_OK_AND_ASSIGN(const Matcher digits, cache.Start("digits", [](GrammarBuilder& b) {
    return b.Characters(b.Matching("[0-9]+").value());
  }));
  const MaskJob job = {{digits, MaskWords(vocabulary.size())}};
  EXPECT_FALSE(MakeMasksIfQuick(job));
  const Masks masks = MakeMasksIfQuick(job).value();
  EXPECT_EQ(masks.words.front(), ~uint32_t{0});
  EXPECT_EQ(masks.words, MakeMasks(job).words);
}

}  // namespace
}  // namespace reprise
