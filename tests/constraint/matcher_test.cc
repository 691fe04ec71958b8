// Masks and tokens: in both directions, for all the samples, and for composed grammars.
#include <algorithm>
#include <thread>

#include "engine/constraint/lru_cache.h"
#include "tests/constraint/jsonschema_test_base.h"
#include "tests/constraint/samples.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

const Vocabulary& vocabulary = AwkwardVocabulary();

bool Allows(const Matcher& matcher, int32_t token) {
  return std::ranges::binary_search(Allowed(matcher), token);
}

std::vector<int32_t> Accepted(const Matcher& matcher) {
  std::vector<int32_t> tokens;
  for (int32_t token = -1; token < vocabulary.size() + 40; ++token) {
    if (Matcher(matcher).Accept(token)) tokens.push_back(token);
  }
  return tokens;
}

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

// Whether the tokens make a whole answer. A string stands for a token for each of its bytes.
class Answer {
 public:
  explicit Answer(Matcher matcher) : matcher_(std::move(matcher)) {}

  Answer& operator<<(int32_t token) {
    EXPECT_EQ(Allowed(matcher_), Accepted(matcher_));
    alive_ = alive_ && matcher_.Accept(token);
    return *this;
  }
  Answer& operator<<(std::string_view text) {
    for (const unsigned char byte : text) *this << byte;
    return *this;
  }
  explicit operator bool() const { return alive_ && matcher_.MayEnd(); }

 private:
  Matcher matcher_;
  bool alive_ = true;
};

TEST_F(ValidatorTest, AgreesWithTheSamples) {
  Documents valid, invalid;
  for (const Sample& sample : Samples()) {
    for (const std::string& text : sample.valid) valid.emplace_back(sample.schema, text);
    for (const std::string& text : sample.invalid) invalid.emplace_back(sample.schema, text);
  }
  ExpectValidity(valid, true);
  ExpectValidity(invalid, false);
}

TEST_F(ValidatorTest, PassesWhateverTheMasksLeadTo) {
  constexpr int kSeeds = 20;
  GrammarCache cache(vocabulary, {kEos});
  Documents answers;
  for (const Sample& sample : Samples()) {
    for (int seed = 0; seed < kSeeds; ++seed) {
      ASSERT_OK_AND_ASSIGN(Matcher matcher, StartDocument(cache, sample.schema));
      std::mt19937 random(seed);
      std::string text;
      for (int step = 0; step < 2000; ++step) {
        const std::vector<int32_t> allowed = Allowed(matcher);
        ASSERT_FALSE(allowed.empty()) << sample.name << ": " << text;
        if (seed < 2) {
          ASSERT_EQ(allowed, Accepted(matcher)) << sample.name << ": " << text;
        }
        const int32_t token = Pick(allowed, random);
        ASSERT_TRUE(matcher.Accept(token));
        if (token == kEos) {
          answers.emplace_back(sample.schema, text);
          break;
        }
        text += vocabulary.bytes(token);
      }
    }
  }
  EXPECT_GE(answers.size(), 0.99 * kSeeds * Samples().size());
  ExpectValidity(answers, true);
}

TEST(Matcher, AllowsValidDocumentsHoweverTheyAreTokenised) {
  GrammarCache cache(vocabulary, {kEos});
  std::mt19937 random(1);
  for (const Sample& sample : Samples()) {
    for (const std::string& text : sample.valid) {
      for (int i = 0; i < 3; ++i) {
        ASSERT_OK_AND_ASSIGN(Matcher matcher, StartDocument(cache, sample.schema));
        for (const int32_t token : RandomTokens(text, random)) {
          ASSERT_TRUE(Allows(matcher, token) && matcher.Accept(token))
              << sample.name << ": " << vocabulary.bytes(token) << " in " << text;
        }
        EXPECT_TRUE(Allows(matcher, kEos)) << sample.name << ": " << text;
      }
    }
  }
}

TEST(Matcher, RefusesInvalidDocuments) {
  GrammarCache cache(vocabulary, {kEos});
  std::mt19937 random(1);
  for (const Sample& sample : Samples()) {
    for (const std::string& text : sample.invalid) {
      ASSERT_OK_AND_ASSIGN(Matcher matcher, StartDocument(cache, sample.schema));
      const auto accept = [&](int32_t token) { return matcher.Accept(token); };
      EXPECT_FALSE(std::ranges::all_of(RandomTokens(text, random), accept) && matcher.MayEnd())
          << sample.name << ": " << text;
    }
  }
}

TEST(Matcher, KeepsAddedAndSpecialTokensOutOfJson) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(const Matcher start, StartDocument(cache, R"({"type": "string"})"));
  EXPECT_TRUE(Answer(start) << " \"<call><s><eos>\"" << kEos << kEos);
  for (const int32_t token : {kEos, kSpecial, kAdded, kCloseThought}) {
    EXPECT_FALSE(Answer(start) << "\"" << token << "\"");
  }
}

TEST(Matcher, LeavesPaddingRowsOut) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(const Matcher matcher, cache.Start("", [](GrammarBuilder& b) {
    return b.AfterThinking(vocabulary, ThinkingBlock::kOpen, b.Text());
  }));
  EXPECT_EQ(Allowed(matcher, 1000).size(), vocabulary.size() - 1);  // All but the EOS.
}

// Far from the maximum, masks are shared between lengths.
TEST(Matcher, CountsCharactersUpToALongMaximum) {
  GrammarCache cache(vocabulary, {kEos});
  for (const char* more : {"", R"(, "pattern": "^[a-z ]*(end)+$")"}) {
    const std::string schema = Cat(R"({"minLength": 30, "maxLength": 60)", more, "}");
    ASSERT_OK_AND_ASSIGN(const Matcher start, StartDocument(cache, schema));
    for (const int length : {29, 30, 60, 61}) {
      const bool is_whole(Answer(start) << "\"" << std::string(length - 3, 'a') << "end\"");
      EXPECT_EQ(is_whole, length == 30 || length == 60);
    }
  }
}

TEST(Matcher, BindsTheAnswerAfterThinking) {
  GrammarCache cache(vocabulary, {kEos});
  const auto start = [&](ThinkingBlock block) {
    return *cache.Start(Cat(static_cast<int>(block)), [&](GrammarBuilder& b) {
      return b.AfterThinking(vocabulary, block, *Document(b, R"({"type": "null"})"));
    });
  };
  const Matcher open = start(ThinkingBlock::kOpen);
  EXPECT_TRUE(Answer(open) << "a\xFF</think>" << kAdded << kCloseThought << "\n\nnull");
  EXPECT_FALSE(Answer(open) << "null");
  EXPECT_FALSE(Answer(open) << "hm" << kCloseThought << "hm");
  const Matcher may_open = start(ThinkingBlock::kMayOpen);
  EXPECT_TRUE(Answer(may_open) << "null");
  EXPECT_TRUE(Answer(may_open) << "\n" << kOpenThought << "hm" << kCloseThought << "null");
  EXPECT_FALSE(Answer(may_open) << "<think>hm</think>null");
  EXPECT_FALSE(Answer(start(ThinkingBlock::kNone)) << kOpenThought << kCloseThought << "null");
}

TEST(Matcher, ReadsThinkingMarksThatAreSpelledOut) {
  GrammarBuilder b;
  const Rule rule = b.AfterThinking(Vocabulary(), ThinkingBlock::kMayOpen, *Document(b, "{}"));
  ASSERT_OK_AND_ASSIGN(const auto grammar, std::move(b).Build(rule));
  EXPECT_TRUE(Matches(*grammar, "<think>a </thi</think>\n1"));
  EXPECT_FALSE(Matches(*grammar, "<think>a</think>b</think>1"));
}

TEST(Matcher, FollowsTextWithCallsInIt) {
  GrammarCache cache(vocabulary, {kEos});
  ASSERT_OK_AND_ASSIGN(const Matcher start, cache.Start("", [](GrammarBuilder& b) {
    const Rule arguments = *b.Json("{}", GrammarBuilder::Root::kObject);
    const Rule call = b.Sequence({b.Literal("<call>"), arguments, b.Optional(b.Token(kSpecial))});
    return b.Sequence({b.Text({{"<call>", "abab!"}}), b.Repeat(call)});
  }));
  EXPECT_TRUE(Answer(start));
  EXPECT_TRUE(Answer(start) << "a <cal {" << kOpenThought);
  EXPECT_TRUE(Answer(start) << "so" << kAdded << "{}" << kSpecial << "<call>{\"a\":1}");
  EXPECT_FALSE(Answer(start) << "so<call>[]");
  EXPECT_FALSE(Answer(start) << kAdded);
  EXPECT_FALSE(Answer(start) << "ababab!");
  EXPECT_FALSE(Answer(start) << kSpecial);
}

// With a stack for each reading, there would be 2^64.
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
  EXPECT_TRUE(Answer(matcher) << std::string(64, ']'));
}

TEST(GrammarCache, CompilesOnceAndGivesEveryThreadTheSameMasks) {
  const auto masks_along = [](Matcher matcher, std::string_view text) {
    std::vector<std::vector<int32_t>> masks;
    for (const unsigned char byte : text) {
      masks.push_back(Allowed(matcher));
      EXPECT_TRUE(matcher.Accept(byte));
    }
    return masks;
  };
  const Sample& sample = Samples().back();
  GrammarCache alone(vocabulary, {kEos}), shared(vocabulary, {kEos});
  const auto expected = masks_along(*StartDocument(alone, sample.schema), sample.valid[1]);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      EXPECT_EQ(masks_along(*StartDocument(shared, sample.schema), sample.valid[1]), expected);
    });
  }
  threads.clear();
  EXPECT_OK(shared.Start(sample.schema, [](GrammarBuilder&) { return InvalidArgument("again"); }));
}

TEST(LruCache, ForgetsWhatWasUsedLongestAgo) {
  constraint::LruCache<int, int> recent(25'000);
  for (const int key : {1, 2}) recent.Insert(key, std::make_shared<int>(key), 10'000);
  EXPECT_EQ(*recent.Find(1), 1);
  recent.Insert(3, std::make_shared<int>(3), 10'000);
  EXPECT_EQ(recent.Find(2), nullptr);
  EXPECT_NE(recent.Find(1), nullptr);
  recent.Insert(4, std::make_shared<int>(4), 30'000);
  EXPECT_EQ(recent.Find(4), nullptr);
}

}  // namespace
}  // namespace reprise
