// oneOf, not, if and the dependencies: the keywords that ask for a value to fail a schema.
#include "tests/constraint/expect_language.h"
#include "tests/constraint/jsonschema_test_base.h"

namespace reprise {
namespace {

TEST(OneOf, OfRequiredListsAcceptsExactlyOne) {
  ExpectLanguage(
      R"({"type": "object", "required": ["name"], "additionalProperties": false,
          "properties": {"name": {"type": "string"}, "sku": {"type": "string"}, "barcode": {}},
          "oneOf": [{"required": ["sku"]}, {"required": ["barcode"]}]})",
      {R"({"name": "a", "sku": "b"})", R"({"sku": "b", "name": "a"})",
       R"({"barcode": 1, "name": "a"})"},
      {R"({"name": "a"})", R"({"name": "a", "sku": "b", "barcode": 1})", R"({"sku": "b"})"});
}

TEST(OneOf, RefusesWhatMeetsTwoOptions) {
  ExpectLanguage(R"({"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 0}]})",
                 {"-1", "0.5"}, {"1", "1.0", "1e0", "-0.5", "1.00000000000000000001"});
  ExpectLanguage(R"({"type": "string", "oneOf": [{"format": "ipv4"}, {"pattern": "^1"}]})",
                 {R"("2.0.0.1")", R"("12")"}, {R"("1.0.0.1")", R"("2")"});
  ExpectLanguage(R"({"type": "array", "oneOf": [{"items": {"type": "integer"}},
                                                {"items": {"minimum": 5}}]})",
                 {"[1]", "[7, 8, 1]", "[7, null]"}, {"[]", "[7, 8]", "[1, null]"});
}

// An option may also be reached through a $ref that bypasses its oneOf, or be reached twice.
TEST(OneOf, HoldsHoweverItIsReached) {
  ExpectLanguage(R"({"$defs": {"a": {"type": "integer"}},
                     "oneOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/a"}, {"type": "null"}]})",
                 {"null"}, {"1"});
  ExpectLanguage(R"({"$defs": {"u": {"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}},
                     "anyOf": [{"allOf": [{"$ref": "#/$defs/u/oneOf/0"}, {"$ref": "#/$defs/u"}]},
                               {"allOf": [{"const": 3}, {"$ref": "#/$defs/u"}]}]})",
                 {"1", "3"}, {"2"});
  ExpectLanguage(
      R"({"oneOf": [{"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}, {"enum": [2, 3]}]})",
      {"1", "2"}, {"3"});
}

// A validator may ignore these keywords, and would then find that both options are met.
TEST(OneOf, IsNotDecidedByWhatSomeValidatorsIgnore) {
  ExpectLanguage(
      R"({"type": "integer", "oneOf": [{"format": "int8", "minimum": 0}, {"minimum": 9}]})", {"8"},
      {"9", "300"});
  ExpectLanguage(R"({"type": "object", "oneOf": [{"discriminator": {"propertyName": "k"},
                     "required": ["a"]}, {"required": ["b"]}]})",
                 {R"({"b": 1})"}, {R"({"a": 1, "b": 1})", R"({"b": 1, "a": 1})"});
  ExpectLanguage(R"({"$schema": "http://json-schema.org/draft-07/schema#",
                     "definitions": {"n": {"type": "integer", "minimum": 0}},
                     "oneOf": [{"$ref": "#/definitions/n", "maximum": 3}, {"enum": [7, -7]}]})",
                 {"3", "-7"}, {"7", "4"});
  ExpectLanguage(R"({"type": "string", "not": {"pattern": "\\d"}})", {R"("a")"}, {"\"٣\""});
}

TEST(OneOf, OfManyOpenObjectsKeepsTheDeclaredProperties) {
  const std::string option = R"({"required": ["id<i>"], "properties": {"id<i>": {"type": "integer"},
      "a<i>": {"type": "string"}, "b<i>": {"type": "string"}, "c<i>": {"type": "string"}}})";
  ExpectLanguage(Cat(R"({"type": "object", "oneOf": [)", Repeated(12, option, ","), "]}"),
                 {R"({"id0": 1})", R"({"id7": 1, "a7": "", "c7": "", "other": 2})"},
                 {"{}", R"({"id0": 1, "id7": 1})", R"({"id7": 1, "id0": 1})"});
}

TEST(Dependencies, ApplyInAnyOrderAndUnderEachKeyword) {
  for (const char* rule :
       {R"("dependencies": {"card": ["zip"]})", R"("dependentRequired": {"card": ["zip"]})",
        R"("dependencies": {"card": {"required": ["zip"]}})",
        R"("dependentSchemas": {"card": {"required": ["zip"]}})"}) {
    ExpectLanguage(Cat(R"({"properties": {"name": {}, "card": {}, "zip": {}}, )", rule, "}"),
                   {"{}", "1", R"({"zip": 1})", R"({"card": 1, "zip": 1})",
                    R"({"zip": 1, "name": 1, "card": 1})"},
                   {R"({"card": 1})", R"({"name": 1, "card": 1})"});
  }
}

TEST(Conditions, OnTheSamePropertyDoNotMultiplyAlternatives) {
  const std::string rule = R"({"if": {"properties": {"tag": {"const": "t<i>"}}},
                               "then": {"properties": {"value": {"const": <i>}}}})";
  ExpectLanguage(
      Cat(R"({"type": "object", "required": ["tag", "value"], "properties": {"tag": )",
          R"({"type": "string"}, "value": {}}, "allOf": [)", Repeated(40, rule, ","), "]}"),
      {R"({"tag": "t39", "value": 39})", R"({"tag": "t40", "value": null})"},
      {R"({"tag": "t39", "value": 38})", R"({"tag": "t0", "value": null})"});
}

TEST(Not, FollowsRecursion) {
  ExpectLanguage(R"({"type": "object", "properties": {"next": {"not": {"$ref": "#"}}}})",
                 {"{}", R"({"next": 1})", R"({"next": {"next": {}}})"},
                 {R"({"next": {}})", R"({"next": {"next": 1}})"});
}

TEST(Not, IsRefusedWhereFailingCannotBeEnforced) {
  ExpectRefusal(R"({"not": {"uniqueItems": true}})",
                "#/not: this asks for values that break #/not/uniqueItems");
  ExpectRefusal(R"({"oneOf": [{"additionalProperties": {"type": "null"}}, {}]})",
                "#/oneOf: this asks for values that break #/oneOf/0/additionalProperties");
  ExpectRefusal(Cat(R"({"dependentRequired": {)", Repeated(10, R"("a<i>": ["b<i>"])", ","), "}}"),
                "#/dependentRequired: this divides a value into more alternatives than the limit");
}

using LogicWithJsonschema = JsonschemaTestBase;

TEST_F(LogicWithJsonschema, AgreesOnEveryPairOfSmallSchemas) {
  const Texts parts = {R"({"type": ["integer", "null"]})",
                       R"({"exclusiveMinimum": 1, "maxLength": 1})",
                       R"({"multipleOf": 1.5, "pattern": "^a"})",
                       R"({"enum": [2, "ab", false, [2], {"a": 2}]})",
                       R"({"minItems": 1, "maxItems": 2, "prefixItems": [{"type": "integer"}]})",
                       R"({"required": ["a"], "maxProperties": 1})",
                       R"({"properties": {"a": {"type": "string"}, "b": false}})",
                       R"({"dependentRequired": {"a": ["b"]}, "not": {"type": "boolean"}})"};
  const Texts documents = {"null",
                           "false",
                           "1",
                           "1.5",
                           "2",
                           "3",
                           R"("a")",
                           R"("ab")",
                           R"("b")",
                           "[]",
                           "[2]",
                           R"(["a", 2])",
                           "{}",
                           R"({"a": 2})",
                           R"({"a": "a"})",
                           R"({"a": 2, "b": 2})"};
  Documents accepted, refused;
  for (const char* form : {R"({"not": {"oneOf": [<a>, <b>]}})", R"({"oneOf": [<a>, <b>, false]})",
                           R"({"if": <a>, "then": <b>, "else": {"not": <b>}})"}) {
    for (size_t a = 0; a < parts.size(); ++a) {
      for (size_t b = a + 1; b < parts.size(); ++b) {
        const std::string schema =
            absl::StrReplaceAll(form, {{"<a>", parts[a]}, {"<b>", parts[b]}});
        ASSERT_OK_AND_ASSIGN(const auto grammar, CompileDocument(schema));
        for (const std::string& document : documents) {
          (Matches(*grammar, document) ? accepted : refused).emplace_back(schema, document);
        }
      }
    }
  }
  ExpectValidity(accepted, true);
  ExpectValidity(refused, false);
}

}  // namespace
}  // namespace reprise
