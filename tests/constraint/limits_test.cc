// A matcher's limits on work and memory, and the grammar cache's accounting, scopes and budgets.
#include <malloc.h>

#include <future>
#include <thread>

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "engine/constraint/mask.h"
#include "tests/constraint/example_schemas.h"
#include "tests/engine/harness.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

const Vocabulary& vocabulary = AwkwardVocabulary();

// An anyOf of `count` copies of `option`, in which <i> counts up from 1. `more` is added to the
// same schema object.
std::string AnyOf(int count, const std::string& option, const std::string& more = "") {
  std::string options;
  for (int i = 1; i <= count; ++i) {
    options += Cat(i > 1 ? "," : "", absl::StrReplaceAll(option, {{"<i>", Cat(i)}}));
  }
  return Cat(R"({"anyOf": [)", options, "]", more, "}");
}

std::string NestedArrays() {
  return AnyOf(300, R"({"type": "array", "items": {"$ref": "#"}, "maxItems": <i>})");
}

// After "[[" there is a parse path for each pair of an array alternative and a string alternative.
std::string ArraysOfManyStrings(int kinds_of_array = 400) {
  const std::string strings = AnyOf(400, R"({"type": "string", "maxLength": <i>})");
  const std::string arrays = AnyOf(kinds_of_array, R"({"maxItems": <i>})",
                                   Cat(R"(, "type": "array", "items": )", strings));
  return Cat(R"({"type": "array", "minItems": 1, "items": )", arrays, "}");
}

absl::Status MaskStatus(const Matcher& matcher, int64_t* allowance = nullptr) {
  std::vector<uint32_t> mask(MaskWords(vocabulary.size()));
  return matcher.FillMask(mask, allowance);
}

bool AcceptAll(Matcher& matcher, std::string_view text) {
  return std::ranges::all_of(text, [&](unsigned char byte) { return matcher.Accept(byte); });
}

// With a parse path for each pair of a body and a caller, each level would have 90,000.
TEST(MatcherLimits, LeaveAmpleRoomForRecursiveAlternatives) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(Matcher matcher, StartDocument(cache, NestedArrays()));
  for (const char bracket : std::string(64, '[') + std::string(64, ']')) {
    int64_t allowance = Matcher::kMaxSteps / 10;
    ASSERT_OK(MaskStatus(matcher, &allowance));
    ASSERT_TRUE(matcher.Accept(bracket, &allowance));
    EXPECT_GT(allowance, 0);
  }
  EXPECT_TRUE(matcher.MayEnd());
}

TEST(MatcherLimits, DropNoParsePath) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(
      Matcher patterns,
      StartDocument(cache, AnyOf(200, R"({"type": "string", "pattern": "^<i>$"})")));
  EXPECT_TRUE(AcceptAll(patterns, "\"200\"") && patterns.MayEnd());
  // 3,600 parse paths, of which only the last fits.
  const std::string schema =
      AnyOf(60, R"({"type": "array", "items": {"$ref": "#/d"}, "maxItems": <i>})",
            Cat(R"(, "d": )", AnyOf(60, R"({"const": "<i>"})")));
  ASSERT_OK_AND_ASSIGN(Matcher arrays, StartDocument(cache, schema));
  for (int item = 0; item < 60; ++item)
    ASSERT_TRUE(AcceptAll(arrays, item ? ",\"60\"" : "[\"60\""));
  EXPECT_TRUE(arrays.Accept(']') && arrays.MayEnd());
}

TEST(MatcherLimits, BoundMemory) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(Matcher matcher, StartDocument(cache, ArraysOfManyStrings()));
  EXPECT_OK(MaskStatus(matcher));
  ASSERT_TRUE(AcceptAll(matcher, "[["));
  EXPECT_TRUE(FailsWith(MaskStatus(matcher), absl::StatusCode::kInvalidArgument, "limit of 8 MiB"));
}

TEST(MatcherLimits, BoundWork) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(Matcher matcher, StartDocument(cache, ArraysOfManyStrings(160)));
  ASSERT_TRUE(AcceptAll(matcher, "[[\"a"));
  int64_t allowance = Matcher::kMaxSteps + Matcher::kMaxSteps / 10;
  EXPECT_TRUE(FailsWith(MaskStatus(matcher, &allowance), absl::StatusCode::kInvalidArgument,
                        "limit of 20000000 steps"));
  EXPECT_GT(allowance, 0);
}

TEST(MatcherLimits, AreChargedTheSameWhateverTheIndexHasCached) {
  const TokenIndex index(vocabulary, {{kEos}});
  std::vector<uint32_t> mask(MaskWords(vocabulary.size()));
  for (const ExampleSchema& example : ExampleSchemas()) {
    GrammarBuilder builder;
    ASSERT_OK_AND_ASSIGN(const Rule rule, DocumentRule(builder, example.schema));
    ASSERT_OK_AND_ASSIGN(const auto grammar, std::move(builder).Build(rule));
    const auto spent_and_saved = [&] {
      constraint::Budget budget;
      constraint::IncrementalParser parser(*grammar, budget);
      ParseState state = parser.Start();
      int64_t saved = 0;
      for (const unsigned char byte : example.valid[1]) {
        saved += FillMask(*grammar, index, state, budget, mask);
        state = AfterToken(parser, index, state, byte);
      }
      return std::pair(constraint::Budget::kMaxSteps - budget.left(), saved);
    };
    const auto cold = spent_and_saved();
    const auto again = spent_and_saved();
    EXPECT_EQ(cold.first, again.first) << example.name;
    EXPECT_LT(cold.second, again.second) << example.name;
  }
}

TEST(MatcherLimits, FailOnlyTheRequestThatExceedsThem) {
  ASSERT_OK_AND_ASSIGN(const auto engine,
                       Engine::Create({.backend = "cpu", .backend_options = {.threads = 1}},
                                      TinyCheckpoint(), nullptr));
  const Request plain = {.input = {.prompt = "?"}, .max_tokens = 40, .ignore_eos = true, .seed = 1};
  Request nested = plain;
  nested.logit_bias = {{'[', 100}};
  nested.json_schema = NestedArrays();
  Request costly = nested;
  costly.json_schema = ArraysOfManyStrings();
  const std::vector<Event> answers = AskTogether(*engine, {{costly, nested, plain, costly}});
  for (const Event& failed : {answers[0], answers[3], Ask(*engine, costly)}) {
    EXPECT_TRUE(FailsWith(*failed.end, absl::StatusCode::kInvalidArgument,
                          "json_schema: following the answer"));
    EXPECT_EQ(failed.text, "[[");
  }
  EXPECT_EQ(answers[1].text, std::string(40, '['));
  EXPECT_EQ(answers[2].token_ids, Ask(*engine, plain).token_ids);
  ExpectIdle(*engine);
}

TEST(GrammarCache, CountsAGrammarsBytesAsMallocDoes) {
  const auto allocated = [] {
    return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  std::string values = "0";
  for (int i = 0; i < 2000; ++i) values += Cat(", \"", MixBits(i), "\"");
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK(StartDocument(cache, R"({"pattern": "a"})"));
  for (const std::string& schema : {Cat(R"({"enum": [)", values, "]}"), NestedArrays(),
                                    std::string(R"({"pattern": "^.{0,50000}$"})")}) {
    const int64_t before = allocated();
    ASSERT_OK_AND_ASSIGN(const Matcher matcher, StartDocument(cache, schema));
    const int64_t held = allocated() - before - 2 * schema.size();  // The cache has the key twice.
    if (allocated() == before) GTEST_SKIP() << "a sanitizer has replaced malloc";
    EXPECT_NEAR(matcher.grammar_bytes(), held, 0.25 * held) << schema.substr(0, 20);
  }
}

TEST(GrammarCache, SharesGrammarsOnlyWithinAScope) {
  const GrammarCache cache(vocabulary, {kEos});
  const auto grammar = [&](const char* scope, const char* schema) {
    GrammarCache view = cache.ScopedView(scope);
    return StartDocument(view, schema).value().grammar();
  };
  EXPECT_EQ(grammar("a", "{}"), grammar("a", "{}"));
  EXPECT_NE(grammar("a", "{}"), grammar("b", "{}"));
  EXPECT_NE(grammar("a", " {}"), grammar("a ", "{}"));
}

TEST(GrammarCache, GivesUpOnlyWhenAReducedBudgetRunsOut) {
  const GrammarCache cache(vocabulary, {kEos});
  const auto outcome = [&](int64_t steps, const std::string& schema) {
    GrammarCache view = cache.ScopedView("", steps);
    const bool started = StartDocument(view, schema).ok();
    return std::string(started ? "started" : view.gave_up() ? "gave up" : "refused");
  };
  EXPECT_EQ(outcome(0, "{}"), "gave up");
  EXPECT_EQ(outcome(1'000'000, "{}"), "started");
  EXPECT_EQ(outcome(0, "{}"), "started");
  EXPECT_EQ(outcome(1'000'000, "false"), "refused");
  EXPECT_EQ(outcome(1'000'000, R"({"pattern": "a.{40}$"})"), "gave up");
  EXPECT_EQ(outcome(constraint::Budget::kMaxSteps, R"({"pattern": "a.{40}$"})"), "refused");
}

TEST(GrammarCache, CachesNoWeakerGrammarUnderAReducedBudget) {
  const GrammarCache cache(vocabulary, {kEos});
  const auto compose = [](GrammarBuilder& builder) {
    return builder.LenientJson(R"({"properties": {"a": {"pattern": "a.{9}$"}}})", "tool");
  };
  GrammarCache reduced = cache.ScopedView("", 50'000), full = cache.ScopedView("");
  EXPECT_FALSE(reduced.Start("", compose).ok());
  EXPECT_TRUE(reduced.gave_up());
  ASSERT_OK_AND_ASSIGN(const Matcher matcher, full.Start("", compose));
  EXPECT_TRUE(matcher.Unchecked("tool").empty());
}

TEST(GrammarCache, FindsAGrammarWhileAnotherCompiles) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK(StartDocument(cache, "{}"));
  std::promise<void> compiling, found;
  const std::jthread other([&] {
    EXPECT_OK(cache.Start("slow", [&](GrammarBuilder& builder) {
      compiling.set_value();
      found.get_future().wait();
      return builder.Text();
    }));
  });
  compiling.get_future().wait();
  EXPECT_OK(StartDocument(cache, "{}"));
  found.set_value();
}

}  // namespace
}  // namespace reprise
