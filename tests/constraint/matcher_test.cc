// Masks allow every valid document and only valid ones, for the example schemas and for grammars
// composed with GrammarBuilder.
#include <algorithm>
#include <thread>

#include "engine/constraint/lru_cache.h"
#include "tests/constraint/example_schemas.h"
#include "tests/constraint/jsonschema_test_base.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

const Vocabulary& vocabulary = AwkwardVocabulary();

bool Allows(const Matcher& matcher, int32_t token) {
  return std::ranges::binary_search(AllowedTokens(matcher), token);
}

// A random tokenisation of `text`.
std::vector<int32_t> RandomTokens(std::string_view text, std::mt19937& random) {
  std::vector<int32_t> tokens;
  while (!text.empty()) {
    std::vector<int32_t> fitting = {static_cast<uint8_t>(text[0])};
    for (int32_t token = kCloseThought + 1; token < vocabulary.size(); ++token) {
      const std::string_view bytes = vocabulary.bytes(token);
      if (!bytes.empty() && text.starts_with(bytes)) fitting.push_back(token);
    }
    tokens.push_back(fitting[random() % fitting.size()]);
    text.remove_prefix(vocabulary.bytes(tokens.back()).size());
  }
  return tokens;
}

// Takes tokens by <<, and converts to true if they form a complete answer. A string is fed as one
// token for each byte. Before every token it checks that the mask agrees with Accept.
class AnswerFeeder {
 public:
  explicit AnswerFeeder(Matcher matcher) : matcher_(std::move(matcher)) {}

  AnswerFeeder& operator<<(int32_t token) {
    EXPECT_EQ(AllowedTokens(matcher_), AcceptedTokens(matcher_));
    alive_ = alive_ && matcher_.Accept(token);
    return *this;
  }
  AnswerFeeder& operator<<(std::string_view text) {
    for (const unsigned char byte : text) *this << byte;
    return *this;
  }
  explicit operator bool() const { return alive_ && matcher_.MayEnd(); }

 private:
  Matcher matcher_;
  bool alive_ = true;
};

using ExamplesWithJsonschema = JsonschemaTestBase;

TEST_F(ExamplesWithJsonschema, DocumentsAreLabelledCorrectly) {
  Documents valid, invalid;
  for (const ExampleSchema& example : ExampleSchemas()) {
    for (const std::string& text : example.valid) valid.emplace_back(example.schema, text);
    for (const std::string& text : example.invalid) invalid.emplace_back(example.schema, text);
  }
  ExpectValidity(valid, true);
  ExpectValidity(invalid, false);
}

TEST_F(ExamplesWithJsonschema, RandomWalksThroughTheMasksEndInValidDocuments) {
  constexpr int kSeeds = 20;
  GrammarCache cache(vocabulary, {kEos});
  Documents answers;
  for (const ExampleSchema& example : ExampleSchemas()) {
    for (int seed = 0; seed < kSeeds; ++seed) {
      ASSERT_OK_AND_ASSIGN(Matcher matcher, StartDocument(cache, example.schema));
      std::mt19937 random(seed);
      std::string text;
      for (int step = 0; step < 2000; ++step) {
        const std::vector<int32_t> allowed = AllowedTokens(matcher);
        ASSERT_FALSE(allowed.empty()) << example.name << ": " << text;
        if (seed < 2) {
          ASSERT_EQ(allowed, AcceptedTokens(matcher)) << example.name << ": " << text;
        }
        const int32_t token = PickToken(allowed, random);
        ASSERT_TRUE(matcher.Accept(token));
        if (token == kEos) {
          answers.emplace_back(example.schema, text);
          break;
        }
        text += vocabulary.bytes(token);
      }
    }
  }
  EXPECT_GE(answers.size(), 0.99 * kSeeds * ExampleSchemas().size());
  ExpectValidity(answers, true);
}

TEST(Matcher, AllowsValidDocumentsHoweverTheyAreTokenised) {
  GrammarCache cache(vocabulary, {kEos});
  std::mt19937 random(1);
  for (const ExampleSchema& example : ExampleSchemas()) {
    for (const std::string& text : example.valid) {
      for (int i = 0; i < 3; ++i) {
        ASSERT_OK_AND_ASSIGN(Matcher matcher, StartDocument(cache, example.schema));
        for (const int32_t token : RandomTokens(text, random)) {
          ASSERT_TRUE(Allows(matcher, token) && matcher.Accept(token))
              << example.name << ": " << vocabulary.bytes(token) << " in " << text;
        }
        EXPECT_TRUE(Allows(matcher, kEos)) << example.name << ": " << text;
      }
    }
  }
}

TEST(Matcher, RefusesInvalidDocuments) {
  GrammarCache cache(vocabulary, {kEos});
  std::mt19937 random(1);
  for (const ExampleSchema& example : ExampleSchemas()) {
    for (const std::string& text : example.invalid) {
      ASSERT_OK_AND_ASSIGN(Matcher matcher, StartDocument(cache, example.schema));
      const auto accept = [&](int32_t token) { return matcher.Accept(token); };
      EXPECT_FALSE(std::ranges::all_of(RandomTokens(text, random), accept) && matcher.MayEnd())
          << example.name << ": " << text;
    }
  }
}

TEST(Matcher, KeepsAddedAndSpecialTokensOutOfJson) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(const Matcher start, StartDocument(cache, R"({"type": "string"})"));
  EXPECT_TRUE(AnswerFeeder(start) << " \"<call><s><eos>\"" << kEos << kEos);
  for (const int32_t token : {kEos, kSpecial, kAdded, kCloseThought}) {
    EXPECT_FALSE(AnswerFeeder(start) << "\"" << token << "\"");
  }
}

TEST(Matcher, AllowsNoIdBeyondTheVocabulary) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(const Matcher matcher, cache.Start("", [](GrammarBuilder& b) {
    return b.AfterThinking(vocabulary, ThinkingBlock::kOpen, b.Text());
  }));
  EXPECT_EQ(AllowedTokens(matcher, 1000).size(), vocabulary.size() - 1);  // All but the EOS.
}

// Lengths that are far from the maximum share cached masks, and those near it must not.
TEST(Matcher, CountsCharactersUpToALongMaximum) {
  GrammarCache cache(vocabulary, {kEos});
  for (const char* more : {"", R"(, "pattern": "^[a-z ]*(end)+$")"}) {
    const std::string schema = Cat(R"({"minLength": 30, "maxLength": 60)", more, "}");
    ASSERT_OK_AND_ASSIGN(const Matcher start, StartDocument(cache, schema));
    for (const int length : {29, 30, 60, 61}) {
      const bool is_whole(AnswerFeeder(start) << "\"" << std::string(length - 3, 'a') << "end\"");
      EXPECT_EQ(is_whole, length == 30 || length == 60);
    }
  }
}

TEST(Matcher, ConstrainsOnlyTheAnswerAfterThinking) {
  GrammarCache cache(vocabulary, {kEos});
  const auto start = [&](ThinkingBlock block) {
    return *cache.Start(Cat(static_cast<int>(block)), [&](GrammarBuilder& b) {
      return b.AfterThinking(vocabulary, block, *DocumentRule(b, R"({"type": "null"})"));
    });
  };
  const Matcher open = start(ThinkingBlock::kOpen);
  EXPECT_TRUE(AnswerFeeder(open) << "a\xFF</think>" << kAdded << kCloseThought << "\n\nnull");
  EXPECT_FALSE(AnswerFeeder(open) << "null");
  EXPECT_FALSE(AnswerFeeder(open) << "hm" << kCloseThought << "hm");
  const Matcher may_open = start(ThinkingBlock::kMayOpen);
  EXPECT_TRUE(AnswerFeeder(may_open) << "null");
  EXPECT_TRUE(AnswerFeeder(may_open) << "\n" << kOpenThought << "hm" << kCloseThought << "null");
  EXPECT_FALSE(AnswerFeeder(may_open) << "<think>hm</think>null");
  EXPECT_FALSE(AnswerFeeder(start(ThinkingBlock::kNone))
               << kOpenThought << kCloseThought << "null");
}

TEST(Matcher, ReadsThinkingMarksThatAreSpelledOut) {
  GrammarBuilder b;
  const Rule rule = b.AfterThinking(Vocabulary(), ThinkingBlock::kMayOpen, *DocumentRule(b, "{}"));
  ASSERT_OK_AND_ASSIGN(const auto grammar, std::move(b).Build(rule));
  EXPECT_TRUE(Matches(*grammar, "<think>a </thi</think>\n1"));
  EXPECT_FALSE(Matches(*grammar, "<think>a</think>b</think>1"));
}

TEST(Matcher, FollowsTextWithToolCallsInIt) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(const Matcher start, cache.Start("", [](GrammarBuilder& b) {
    const Rule arguments = *b.Json("{}", GrammarBuilder::Root::kObject);
    const Rule call = b.Sequence({b.Literal("<call>"), arguments, b.Optional(b.Token(kSpecial))});
    return b.Sequence({b.Text({{"<call>", "abab!"}}), b.Repeat(call)});
  }));
  EXPECT_TRUE(AnswerFeeder(start));
  EXPECT_TRUE(AnswerFeeder(start) << "a <cal {" << kOpenThought);
  EXPECT_TRUE(AnswerFeeder(start) << "so" << kAdded << "{}" << kSpecial << "<call>{\"a\":1}");
  EXPECT_FALSE(AnswerFeeder(start) << "so<call>[]");
  EXPECT_FALSE(AnswerFeeder(start) << kAdded);
  EXPECT_FALSE(AnswerFeeder(start) << "ababab!");
  EXPECT_FALSE(AnswerFeeder(start) << kSpecial);
}

// With a separate stack for each parse, there would be 2^64 stacks.
TEST(Matcher, StopsNestingAtTheLimitWithoutADeadEnd) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(Matcher matcher, StartDocument(cache, R"({"anyOf": [
      {"type": "array", "items": {"$ref": "#"}}, {"type": "array", "items": {"$ref": "#"}},
      {"type": "object", "required": ["a"], "properties": {"a": {"type": "array"}}}]})"));
  for (int depth = 0; depth < 64; ++depth) {
    EXPECT_EQ(Allows(matcher, '{'), depth < 63);
    ASSERT_TRUE(matcher.Accept('['));
  }
  EXPECT_FALSE(Allows(matcher, '['));
  EXPECT_TRUE(AnswerFeeder(matcher) << std::string(64, ']'));
}

TEST(GrammarCache, CompilesOnceAndGivesEveryThreadTheSameMasks) {
  const auto masks_along = [](Matcher matcher, std::string_view text) {
    std::vector<std::vector<int32_t>> masks;
    for (const unsigned char byte : text) {
      masks.push_back(AllowedTokens(matcher));
      EXPECT_TRUE(matcher.Accept(byte));
    }
    return masks;
  };
  const ExampleSchema& example = ExampleSchemas().back();
  GrammarCache alone(vocabulary, {kEos}), shared(vocabulary, {kEos});
  const auto expected = masks_along(*StartDocument(alone, example.schema), example.valid[1]);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      EXPECT_EQ(masks_along(*StartDocument(shared, example.schema), example.valid[1]), expected);
    });
  }
  threads.clear();
  EXPECT_OK(shared.Start(example.schema, [](GrammarBuilder&) { return InvalidArgument("again"); }));
}

TEST(LruCache, EvictsTheLeastRecentlyUsed) {
  constraint::LruCache<int, int> cache(25'000);
  for (const int key : {1, 2}) cache.Insert(key, std::make_shared<int>(key), 10'000);
  EXPECT_EQ(*cache.Find(1), 1);
  cache.Insert(3, std::make_shared<int>(3), 10'000);
  EXPECT_EQ(cache.Find(2), nullptr);
  EXPECT_NE(cache.Find(1), nullptr);
  cache.Insert(4, std::make_shared<int>(4), 30'000);
  EXPECT_EQ(cache.Find(4), nullptr);
}

}  // namespace
}  // namespace reprise
