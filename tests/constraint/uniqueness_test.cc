// What may come only once: an object's property names, in any order, and items under uniqueItems.
#include <algorithm>
#include <numeric>
#include <random>

#include "engine/base/status.h"
#include "engine/constraint/text_set.h"
#include "tests/constraint/example_schemas.h"
#include "tests/constraint/jsonschema_test_base.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using Texts = std::vector<std::string>;

const Vocabulary& vocabulary = AwkwardVocabulary();

// AwkwardVocabulary and tokens that contain several names or items, so that a duplicate can occur
// within one token.
const Vocabulary& CrowdedVocabulary() {
  static const Vocabulary crowded = [] {
    Vocabulary all = vocabulary;
    for (const char* bytes :
         {R"(a":1,"a")", R"(a":1,"b")", R"(a","a")", R"(a","b)", R"(b",)", R"(","",)", "1,1]",
          "1,2", "0,", "},{}", "],[]", "1},", "\\u0061\""}) {
      all.Set(all.size(), bytes);
    }
    return all;
  }();
  return crowded;
}

std::vector<int32_t> Mask(const Matcher& matcher) {
  return AllowedTokens(matcher, CrowdedVocabulary().size());
}

std::vector<int32_t> Accepted(const Matcher& matcher) {
  return AcceptedTokens(matcher, CrowdedVocabulary().size());
}

class UniquenessWithJsonschema : public JsonschemaTestBase {
 protected:
  // Whether `text` is a complete answer. Checks on the way that each mask allows some token, and
  // agrees with Accept.
  bool Passes(const std::string& schema, std::string_view text) {
    Matcher matcher = StartDocument(cache_, schema).value();
    for (const unsigned char byte : text) {
      const std::vector<int32_t> mask = Mask(matcher);
      EXPECT_FALSE(mask.empty()) << schema << text;
      EXPECT_EQ(mask, Accepted(matcher)) << schema << text;
      if (!matcher.Accept(byte)) return false;
    }
    return matcher.MayEnd();
  }

  // Checks the given texts, and then random walks through the masks. jsonschema judges the passing
  // texts and the finished walks in TearDown.
  void Expect(const std::string& schema, const Texts& passing, const Texts& failing) {
    ASSERT_OK(StartDocument(cache_, schema)) << schema;
    for (const std::string& text : passing) {
      EXPECT_TRUE(Passes(schema, text)) << schema << text;
      valid_.emplace_back(schema, text);
    }
    for (const std::string& text : failing) EXPECT_FALSE(Passes(schema, text)) << schema << text;
    for (int seed = 0; seed < 12; ++seed) RandomWalk(schema, seed);
  }

  void ExpectRefusal(const std::string& schema, std::string_view message) {
    EXPECT_TRUE(
        FailsWith(StartDocument(cache_, schema), absl::StatusCode::kInvalidArgument, message))
        << schema;
  }

  // Follows the masks at random, preferring a few bytes so that duplicates are likely.
  void RandomWalk(const std::string& schema, int seed) {
    std::mt19937 random(seed);
    Matcher matcher = StartDocument(cache_, schema).value();
    std::string text;
    for (int step = 0; step < 150; ++step) {
      const std::vector<int32_t> mask = Mask(matcher);
      ASSERT_FALSE(mask.empty()) << schema << text;
      if (seed == 0) {
        ASSERT_EQ(mask, Accepted(matcher)) << schema << text;
      }
      std::vector<int32_t> preferred = mask;
      std::erase_if(preferred, [](int32_t token) {
        return token != kEos && CrowdedVocabulary().bytes(token).find_first_not_of(
                                    "\"ab01,:[]{}") != std::string_view::npos;
      });
      const std::vector<int32_t>& from = preferred.empty() || random() % 8 == 0 ? mask : preferred;
      const int32_t token = from[random() % from.size()];
      ASSERT_TRUE(matcher.Accept(token)) << schema << text;
      if (token == kEos) return valid_.push_back({schema, text});
      text += CrowdedVocabulary().bytes(token);
    }
  }

  // One batch, so that Python starts once. validate.py rejects duplicate keys too.
  void TearDown() override {
    if (!valid_.empty()) ExpectValidity(valid_, true);
  }

  GrammarCache cache_{CrowdedVocabulary(), {kEos}};
  Documents valid_;
};

TEST_F(UniquenessWithJsonschema, OptionalPropertiesComeAtAnyPlaceOnce) {
  Expect(R"({"type": "object", "additionalProperties": false,
             "properties": {"age": {"type": "integer"}, "city": {}, "name": {}}})",
         {R"({"name": "Ada", "age": 36, "city": "Leeds"})", R"({"city": 1, "age": 2})", "{}"},
         {R"({"name": 1, "age": 2, "name": 3})", R"({"age":1,"city":1,"name":1,})"});
  Expect(R"({"type": "object", "required": ["d", "b"],
             "properties": {"a": {}, "b": {}, "c": {}, "d": {}}})",
         {R"({"c":1,"b":1,"a":1,"d":1})", R"({"b":1,"d":1,"x":1,"c":1,"y":1,"a":1})"},
         {R"({"d":1,"b":1})", R"({"b":1,"c":1})", R"({"c":1,"b":1,"c":1,"d":1})",
          R"({"b":1,"x":1,"d":1})", R"({"b":1,"d":1,"b":1})"});
}

TEST_F(UniquenessWithJsonschema, AnOpenObjectKeepsItsDeclaredNamesAfterALaterOne) {
  Expect(R"({"type": "object", "properties": {"email": {"type": "string"},
             "phone": {"type": "string"}, "name": {"type": "string"}}})",
         {R"({"name": "Ada", "email": "a@b.c", "phone": "1"})"}, {R"({"name": "", "email": 1})"});
}

TEST(Uniqueness, AnyNumberOfOptionalPropertiesComeInAnyOrder) {
  std::vector<int> order(1024);
  std::iota(order.begin(), order.end(), 0);
  std::string schema, text;
  for (const int i : order) schema += Cat(i > 0 ? "," : "", "\"p", i, "\":{}");
  std::shuffle(order.begin(), order.end(), std::mt19937(1));
  for (const int i : order) text += Cat(text.empty() ? "{" : ",", "\"p", i, "\":0");
  GrammarBuilder builder;
  ASSERT_OK_AND_ASSIGN(const Rule rule, builder.Json(Cat(R"({"properties": {)", schema, "}}")));
  ASSERT_OK_AND_ASSIGN(const auto grammar, std::move(builder).Build(rule));
  EXPECT_TRUE(Matches(*grammar, text + "}"));
  EXPECT_FALSE(Matches(*grammar, R"({"p1000":0,"p3":0,"p1000":0})"));
}

TEST_F(UniquenessWithJsonschema, AnObjectInAnEnumHasItsKeysInAnyOrder) {
  Expect(R"({"enum": [{"a": 1, "b": 2}, {"b": 3, "a": 4}]})",
         {R"({"b":2,"a":1})", R"({"a":4,"b":3})"}, {R"({"a":1})", R"({"a":1,"b":3})"});
}

TEST_F(UniquenessWithJsonschema, NoMadeUpNameComesTwice) {
  Expect(R"({"type": "object", "propertyNames": {"enum": ["bug", "feature"]}})",
         {R"({"feature":2,"bug":3})"},
         {R"({"bug":3,"feature":2,"feature":7})", R"({"bug":3,"feature":2,)"});
  Expect(R"({"type": "object", "additionalProperties": {"type": "integer"}})",
         {R"({"a":1,"b":1,"ab":1,"":1,"é":1,"è":1})"},
         {R"({"a":1,"b":1,"a":1})", R"({"a":1,"\u0061":1})", R"({"":1,"":1})",
          R"({"\n/":1,"\u000A\/":1})", R"({"😀":1,"\ud83d\uDE00":1})", R"({"\u00e9":1,"é":1})"});
  Expect(R"({"type": "object", "additionalProperties": false,
             "patternProperties": {"^a[ab]?$": {"const": 1}, "^[éè😀]$": {"const": 0}}})",
         {R"({"a":1,"aa":1,"é":0,"\u00e8":0,"ab":1,"\ud83d\ude00":0})"},
         {R"({"a":1,"aa":1,"ab":1,"a":1})", R"({"é":0,"è":0,"\u00e9":0})", R"({"😀":0,"😀":0})"});
  Expect("{}", {R"({"a":{"a":1,"b":1},"b":[{"a":1},{"a":1}]})"}, {R"({"a":{"b":1},"a":1})"});
}

TEST_F(UniquenessWithJsonschema, PropertyCountsLeadToNoDeadEnd) {
  Expect(R"({"type": "object", "minProperties": 3, "maxProperties": 3, "required": ["b"],
             "properties": {"a": {"const": 1}}, "additionalProperties": {"const": 1},
             "propertyNames": {"pattern": "^[ab]{1,2}$"}})",
         {R"({"a":1,"b":1,"ab":1})", R"({"b":1,"aa":1,"ab":1})"},
         {R"({"a":1,"b":1})", R"({"b":1,"aa":1,"aa":1})", R"({"b":1,"aa":1,"ab":1,"a":1})"});
  // The options overlap, and have three names between them.
  const std::string three = R"({"type": "object", "additionalProperties": {"const": 1},
      "propertyNames": {"anyOf": [{"enum": ["a", "b"]}, {"pattern": "^[bc]$"}]}, "minProperties": )";
  Expect(three + "3}", {R"({"b":1,"c":1,"a":1})"}, {R"({"b":1,"c":1})", R"({"b":1,"c":1,"b":1})"});
  ExpectRefusal(three + "4}", "#: no value meets this schema");
  ExpectRefusal(R"({"type": "object", "minProperties": 2, "additionalProperties": false,
                    "properties": {"a": {}, "b": false}})",
                "#: no value meets this schema");
}

TEST_F(UniquenessWithJsonschema, UniqueStringsAreComparedDecoded) {
  Expect(R"({"type": "array", "uniqueItems": true, "items": {"type": "string"}})",
         {R"(["a", "ab", "", "b"])"}, {R"(["a", "b", "a"])", R"(["a", "\u0061"])", R"(["",""])"});
  Expect(R"({"type": "array", "uniqueItems": true, "minItems": 7,
             "items": {"type": "string", "pattern": "^[ab]*$", "maxLength": 2}})",
         {R"(["aa","a","ab","","b","bb","ba"])"}, {R"(["aa","a","ab","a"])"});
  Expect(R"({"type": "array", "uniqueItems": true, "minItems": 3,
             "items": {"type": "string", "pattern": "^b*a$"}})",
         {R"(["ba","a","bba"])"}, {R"(["ba","a","ba"])"});
}

TEST_F(UniquenessWithJsonschema, UniqueNumbersAreComparedByValue) {
  Expect(R"({"type": "array", "uniqueItems": true, "items": {"type": "integer"}})",
         {"[1, 10, 0, -1, 9007199254740992, 9007199254740993]"}, {"[1, 10, 1]", "[0, -0]"});
  Expect(R"({"type": "array", "uniqueItems": true, "items": {"type": "number"}})",
         {"[1.0, 1.5, 2.50, 1e-7, 15]"},
         {"[1, 1.0]", "[1.5, 15e-1]", "[0, 0.0]", "[1e3, 1000]", "[0.1, 0.10000000000000000001]"});
  Expect(R"({"type": "array", "uniqueItems": true, "minItems": 12,
             "items": {"type": "integer", "minimum": 0, "maximum": 11}})",
         {"[1,10,11,0,2,3,4,5,6,7,8,9]"}, {"[1,10,11,1"});
  ExpectRefusal(R"({"type": "array", "uniqueItems": true, "minItems": 3,
                    "items": {"multipleOf": 0.5, "type": "number", "minimum": 1, "maximum": 1.5}})",
                "#: no value meets this schema");
}

TEST_F(UniquenessWithJsonschema, UniqueItemsMayComeFromALargeEnum) {
  std::string listed = R"(null, true, 1, "1", "true")";
  for (int i = 0; i < 100; ++i) listed += Cat(", \"a", i, "\"");
  Expect(Cat(R"({"type": "array", "uniqueItems": true, "items": {"enum": [)", listed, "]}}"),
         {R"(["a99", "a9", "true", true, "1", 1, null])"}, {R"(["a99", "a99"])", "[true, true]"});
}

TEST_F(UniquenessWithJsonschema, UniqueItemsIncludePrefixItems) {
  Expect(R"({"type": "array", "uniqueItems": true, "prefixItems": [{"enum": [0, 1]}, {"const": 1}],
             "items": {"enum": [0, 1, 2]}})",
         {"[0,1,2]", "[1]"}, {"[1,1]", "[0,1,0]"});
  ExpectRefusal(R"({"uniqueItems": true, "minItems": 2,
                    "prefixItems": [{"enum": [0, 1]}, {"const": 1}]})",
                "#/uniqueItems: not supported with prefixItems");
}

TEST_F(UniquenessWithJsonschema, UniqueContainersIgnoreKeyOrderAndSpelling) {
  Expect(R"({"type": "array", "uniqueItems": true})",
         {R"([{}, [], {"a":1}, {"a":1,"b":1}, [1,2], [2,1], [1,1], [[]], "[]"])"},
         {"[{},{ }]", "[[],[]]", R"([{"a":1,"b":[2]}, 1, {"b": [2.0], "\u0061": 1}])"});
  Expect(R"({"type": "array", "uniqueItems": true, "items": {"$ref": "#/$defs/set"},
             "$defs": {"set": {"type": "array", "uniqueItems": true}}})",
         {"[[[],1],[[]],[1]]"}, {"[[[],[]]]", "[[[]],[[]]]"});
}

TEST_F(UniquenessWithJsonschema, RoomIsKeptForAContainedItem) {
  Expect(R"({"type": "array", "maxItems": 3, "items": {"type": "integer"},
             "contains": {"minimum": 10}})",
         {"[10]", "[1,11,0]", "[1,1,10]"}, {"[]", "[1,1]", "[1,1,1]", "[1,1,1,10]", "[10,1.5]"});
  ExpectRefusal(R"({"contains": {}, "uniqueItems": true})", "#/contains: not supported beside");
}

TEST(TextSet, AddingLeavesEarlierSetsUnchanged) {
  std::vector<constraint::TextSet> sets(1);
  const auto text = [](int i) { return Cat(i * 37 % 200, "!"); };
  for (int i = 0; i < 200; ++i) sets.push_back(sets.back().With(text(i)));
  for (int size = 0; size <= 200; size += 25) {
    for (int i = 0; i < 200; ++i) ASSERT_EQ(sets[size].Contains(text(i)), i < size);
  }
  EXPECT_TRUE(sets[2].AnyStartsWith("3"));
  EXPECT_FALSE(sets[2].Contains("3") || sets[2].AnyStartsWith("2"));
}

}  // namespace
}  // namespace reprise
