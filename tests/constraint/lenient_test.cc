// The lenient reading of a tool's schema, which leaves out the keywords that cannot be enforced.
#include <algorithm>

#include "engine/constraint/grammar.h"
#include "gmock/gmock.h"
#include "tests/constraint/expect_language.h"

namespace reprise {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::IsEmpty;

// `unchecked` has the paths of the keywords that must be left out.
void ExpectLenient(const std::string& schema, const Texts& unchecked, const Texts& accepted,
                   const Texts& refused) {
  SCOPED_TRACE(schema.substr(0, 300));
  GrammarBuilder builder;
  ASSERT_OK_AND_ASSIGN(const Rule rule, builder.LenientJson(schema, "tool"));
  ASSERT_OK_AND_ASSIGN(const auto grammar, std::move(builder).Build(rule));
  const std::span<const std::string> paths = grammar->Unchecked("tool");
  EXPECT_THAT(Texts(paths.begin(), paths.end()), ElementsAreArray(unchecked));
  for (const std::string& text : accepted) EXPECT_TRUE(Matches(*grammar, text)) << text;
  for (const std::string& text : refused) EXPECT_FALSE(Matches(*grammar, text)) << text;
}

// ExpectLenient for an object whose required property "v" has the schema `value`. The paths and
// texts are relative to that property. A strict reading must fail exactly if something is left out.
void ExpectLenientValue(const std::string& value, Texts unchecked, Texts accepted, Texts refused) {
  for (std::string& path : unchecked) path.insert(0, "#/properties/v");
  for (Texts* texts : {&accepted, &refused}) {
    for (std::string& text : *texts) text = Cat(R"({"v": )", text, "}");
  }
  refused.emplace_back("{}");
  const std::string schema = Cat(R"({"required": ["v"], "properties": {"v": )", value, "}}");
  ExpectLenient(schema, unchecked, accepted, refused);
  EXPECT_EQ(GrammarBuilder().Json(schema, GrammarBuilder::Root::kObject).ok(), unchecked.empty());
}

TEST(Lenient, LeavesOutOnlyTheKeywordAtFault) {
  ExpectLenient(R"({"type": "object", "required": null, "properties": {"a": {"type": "null"}}})",
                {"#/required"}, {"{}", R"({"a": null})"}, {R"({"a": 1})", "1"});
  ExpectLenientValue(R"({"type": "string", "pattern": "^a"})", {}, {R"("ab")"}, {R"("b")"});
  ExpectLenientValue(R"~({"maxLength": 2, "pattern": "(a)\\1"})~", {"/pattern"}, {R"("b")"},
                     {R"("aaa")"});
  ExpectLenientValue(R"({"type": "null", "$ref": "other.json"})", {"/$ref"}, {"null"}, {"1"});
  ExpectLenientValue(R"({"type": "float", "minimum": "1", "maximum": 2})", {"/minimum", "/type"},
                     {"0"}, {"3"});
  ExpectLenientValue(R"({"minimum": 1, "minimum": 5, "maximum": 9})", {"/minimum"}, {"0"}, {"10"});
  ExpectLenientValue(R"("string")", {""}, {"1"}, {});
  ExpectLenientValue(R"({"type": "array", "not": {"uniqueItems": true}})", {"/not"}, {"[1]"},
                     {"1"});
  ExpectLenient(R"({"name": "f", "parameters": {"type": "object"}})", {"#/parameters"}, {"{}"}, {});
}

TEST(Lenient, LeavesOutWhatMakesAValueImpossible) {
  ExpectLenientValue(R"({"type": "string", "enum": []})", {"/enum"}, {R"("a")"}, {"1"});
  ExpectLenientValue(R"({"type": "integer", "multipleOf": 2, "minimum": 5, "maximum": 4})",
                     {"/minimum"}, {"2"}, {"3", "6"});
  ExpectLenient(R"({"required": ["a"], "additionalProperties": false})", {"#/additionalProperties"},
                {R"({"a": 1})"}, {"{}"});
}

TEST(Lenient, LeavesOutAnEnumOfTheWrongTypeEvenInAnOptionalProperty) {
  ExpectLenient(R"({"additionalProperties": false, "properties": {
                      "a": {"type": "array", "items": {"type": "string"}, "enum": ["x", "y"]},
                      "b": {"type": "integer", "const": "1"},
                      "c": {"type": "array", "items": {"type": "string", "enum": []}},
                      "d": {"type": "string", "enum": [1, "x"]},
                      "e": {"type": "string", "enum": [null], "nullable": true}}})",
                {"#/properties/a/enum", "#/properties/b/const", "#/properties/c/items/enum"},
                {R"({"a": ["x"], "b": 1, "c": ["x"], "d": "x", "e": null})"},
                {R"({"a": "x"})", R"({"b": "1"})", R"({"d": "y"})", R"({"e": ""})"});
}

TEST(Lenient, LeavesOutWhatTakesTooManySteps) {
  ExpectLenientValue(R"({"prefixItems": [{"pattern": "^a"}, {"pattern": "a.{40}$"},
                                         {"multipleOf": 999999937}, {"multipleOf": 2}]})",
                     {"/prefixItems/1/pattern", "/prefixItems/2/multipleOf"},
                     {R"(["a", "", 1, 2])"}, {R"(["b"])", R"(["a", "", 1, 1])"});
}

TEST(Lenient, KeepsTheRestOfASchemaWithOneFaultInManyPlaces) {
  const std::string faulty = R"("p<i>": {"type": "array", "not": {"uniqueItems": true}})";
  Texts paths;
  for (int i = 0; i < 500; ++i) paths.push_back(Cat("#/properties/p", i, "/not"));
  std::ranges::sort(paths);
  ExpectLenient(
      Cat(R"({"properties": {"a": {"pattern": "^a"}, )", Repeated(500, faulty, ","), "}}"), paths,
      {R"({"p7": [1]})"}, {R"({"p7": 1})", R"({"a": "b"})"});
}

TEST(Lenient, NeverAllowsLessThanTheWholeSchema) {
  const std::string odd = R"~({"type": "string", "pattern": "(a)\\1"})~";
  ExpectLenientValue(Cat(R"({"not": )", odd, "}"), {"/not/pattern"}, {R"("b")", "1"}, {});
  ExpectLenientValue(Cat(R"({"oneOf": [)", odd, R"(, {"type": "string"}]})"), {"/oneOf/0/pattern"},
                     {R"("b")"}, {"1"});
  ExpectLenientValue(
      Cat(R"({"if": )", odd, R"(, "then": {"const": "aa"}, "else": {"const": "b"}})"),
      {"/if/pattern"}, {R"("aa")", R"("b")"}, {R"("c")"});
  ExpectLenientValue(Cat(R"({"not": {"items": )", odd, "}}"), {"/not/items/pattern"}, {R"(["b"])"},
                     {"[]"});
  ExpectLenientValue(R"~({"patternProperties": {"(a)\\1": {}}, "additionalProperties": false})~",
                     {"/additionalProperties", "/patternProperties"}, {R"({"aa": 1})"}, {});
  ExpectLenientValue(R"({"prefixItems": {}, "items": false})", {"/items", "/prefixItems"}, {"[1]"},
                     {});
}

TEST(Lenient, ReadsAsAnyOfAOneOfThatItCannotKeepExclusive) {
  ExpectLenientValue(R"({"oneOf": [{"type": "array", "uniqueItems": true}, {"type": "array"}]})",
                     {"/oneOf"}, {"[1, 1]"}, {"1"});
}

TEST(Lenient, RefusesWhatIsNotASchemaOfObjects) {
  for (const char* text : {"{", "[]", R"({"type": "string"})"}) {
    EXPECT_TRUE(FailsWith(GrammarBuilder().LenientJson(text, "tool"),
                          absl::StatusCode::kInvalidArgument, "#: "));
  }
}

TEST(Lenient, CostlyToolsLeaveStepsForTheOthers) {
  GrammarBuilder builder;
  std::vector<Rule> tools;
  for (int i = 0; i < 20; ++i) {
    const std::string schema = Cat(R"({"properties": {"a": {"pattern": "a.{)", 40 + i, R"(}$"}}})");
    ASSERT_OK_AND_ASSIGN(tools.emplace_back(), builder.LenientJson(schema, Cat(i)));
  }
  ASSERT_OK_AND_ASSIGN(const Rule strict, builder.Json(R"({"type": "string", "format": "date"})"));
  tools.push_back(strict);
  const Rule any = builder.Choice(tools);
  ASSERT_OK_AND_ASSIGN(const auto grammar, std::move(builder).Build(any));
  for (int i = 0; i < 20; ++i) EXPECT_EQ(grammar->Unchecked(Cat(i)).size(), 1);
  EXPECT_TRUE(Matches(*grammar, R"("2024-02-29")"));
}

TEST(Lenient, FailsInsteadOfLeavingKeywordsOutUnderAReducedBudget) {
  GrammarBuilder builder(/*max_steps=*/200'000);
  EXPECT_FALSE(builder.LenientJson(R"({"properties": {"a": {"pattern": "a.{9}$"}}})", "tool").ok());
  EXPECT_TRUE(builder.ran_out_of_steps());
}

TEST(Lenient, ACachedGrammarKeepsItsUncheckedPaths) {
  GrammarCache cache(AwkwardVocabulary(), {kEos});
  int compiles = 0;
  const auto compose = [&](GrammarBuilder& builder) {
    ++compiles;
    return builder.LenientJson(R"({"required": null})", "tool");
  };
  for (int i = 0; i < 2; ++i) {
    ASSERT_OK_AND_ASSIGN(const Matcher matcher, cache.Start("key", compose));
    const std::span<const std::string> paths = matcher.Unchecked("tool");
    EXPECT_THAT(Texts(paths.begin(), paths.end()), ElementsAre("#/required"));
    EXPECT_THAT(matcher.Unchecked("other"), IsEmpty());
  }
  EXPECT_EQ(compiles, 1);
}

}  // namespace
}  // namespace reprise
