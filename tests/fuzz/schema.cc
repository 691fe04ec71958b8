// Input: a JSON Schema.
//
// Properties: an error starts with a path into the schema. For an accepted schema, the token masks
// lead to no dead end, agree with Matcher::Accept, and allow the EOS only after valid JSON.
// Compiled leniently, as for a tool that is not strict, a schema is refused only if it cannot be
// parsed or describes no object.
#include <algorithm>
#include <array>
#include <random>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/constraint/schema/json_value.h"
#include "tests/constraint/example_schemas.h"
#include "tests/fuzz/mutators.h"
#include "tests/fuzz/target.h"

namespace reprise::fuzz {
namespace {

constexpr int kMaxTokens = 100;
constexpr std::array kSeedsWithLogic = {
    R"({"properties": {"a": {"nullable": true, "multipleOf": 0.01}, "b": {"format": "uint8"}},
        "oneOf": [{"required": ["a"]}, {"required": ["b"]}], "dependencies": {"a": ["c"]}})",
    R"({"if": {"properties": {"a": {"enum": [1, "x"]}}}, "then": {"minProperties": 2},
        "else": {"properties": {"b": {"not": {"$ref": "#"}}}}})",
    R"({"$id": "a/b", "items": {"$ref": "b#c"}, "not": {"items": {"type": "null"}},
        "$defs": {"c": {"$anchor": "c", "pattern": "(?i)\\bk(?<!^k)$"}}})"};

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const ExampleSchema& example : ExampleSchemas()) seeds.push_back(example.schema);
  seeds.insert(seeds.end(), kSeedsWithLogic.begin(), kSeedsWithLogic.end());
  return seeds;
}

void CheckRandomAnswer(Matcher matcher, std::mt19937 random) {
  const Vocabulary& vocabulary = AwkwardVocabulary();
  std::string text;
  for (int step = 0; step < kMaxTokens; ++step) {
    const std::vector<int32_t> allowed = AllowedTokens(matcher);
    REPRISE_CHECK(!allowed.empty());
    const int32_t any = random() % vocabulary.size();
    REPRISE_CHECK(Matcher(matcher).Accept(any) == std::ranges::binary_search(allowed, any));
    const int32_t token = PickToken(allowed, random);
    REPRISE_CHECK(matcher.Accept(token));
    if (token == kEos) return REPRISE_CHECK(IsJson(text));
    text += vocabulary.bytes(token);
  }
}

void CheckLenientCompilation(std::string_view input) {
  GrammarBuilder builder;
  const absl::StatusOr<Rule> rule = builder.LenientJson(input, "tool");
  if (rule.ok()) return REPRISE_CHECK(std::move(builder).Build(*rule).ok());
  const std::string message = Cat(rule.status().message());
  const bool is_no_object = message.starts_with("#: expected a schema") ||
                            message.starts_with("#: no object meets this schema, whose type");
  REPRISE_CHECK(is_no_object || !constraint::ParseSchemaText(input).ok());
}

bool Run(std::string_view input) {
  static GrammarCache cache(AwkwardVocabulary(), {kEos});
  const absl::StatusOr<Matcher> matcher = StartDocument(cache, std::string(input));
  if (matcher.ok()) {
    CheckRandomAnswer(*matcher, std::mt19937(input.size()));
  } else {
    const std::string message = Cat(matcher.status().message());
    REPRISE_CHECK(absl::IsInvalidArgument(matcher.status()));
    REPRISE_CHECK(message.starts_with('#') && message.size() < 1000 && IsUtf8(message));
    CheckLenientCompilation(input);
  }
  return matcher.ok();
}

}  // namespace

const Target kSchema = {"schema", Seeds, Run, EditJson};

}  // namespace reprise::fuzz
