// Keywords as real-world schemas use them: OpenAPI's, formats, regex features and references. Also
// API wrappers that are sent in place of a schema.
#include "absl/strings/str_format.h"
#include "tests/constraint/expect_language.h"

namespace reprise {
namespace {

TEST(Nullable, AllowsNullWhateverElseTheSchemaSays) {
  ExpectLanguage(R"({"type": "object", "required": ["name", "phone"], "properties": {
                     "name": {"type": "string"}, "phone": {"type": "string", "nullable": true}}})",
                 {R"({"name": "Ada", "phone": null})", R"({"name": "Ada", "phone": "1"})"},
                 {R"({"name": null, "phone": "1"})", R"({"name": "Ada", "phone": 1})"});
  for (const char* rest :
       {R"("enum": ["a"])", R"("$ref": "#/$defs/a")", R"("allOf": [{"$ref": "#/$defs/a"}])",
        R"("oneOf": [{"const": "a"}, {"const": 1}])"}) {
    const std::string start = Cat(R"({"$defs": {"a": {"const": "a"}}, )", rest);
    ExpectLanguage(start + R"(, "nullable": true})", {"null", R"("a")"}, {R"("b")"});
    ExpectLanguage(start + R"(, "nullable": false})", {R"("a")"}, {"null"});
  }
  ExpectLanguage(R"({"not": {"type": "string", "nullable": true}})", {"1"}, {"null", R"("")"});
}

TEST(Wrappers, AreRefusedWithWhereTheSchemaIs) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"name": "x", "strict": true, "schema": {"type": "integer"}})", "#/schema"},
      {R"({"name": "x", "description": "y", "schema": "{\"type\": \"integer\"}"})", "#/schema"},
      {R"({"type": "json_schema", "json_schema": {"name": "x", "schema": {}}})",
       "#/json_schema/schema"},
      {R"({"type": "json_schema", "name": "x", "schema": {"type": "integer"}})", "#/schema"},
      {R"({"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}})",
       "#/response_format/json_schema/schema"},
      {R"({"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}})",
       "#/function/parameters"},
      {R"({"name": "f", "input_schema": {"type": "object"}})", "#/input_schema"},
      {R"({"name": "f", "inputSchema": {"type": "object"}})", "#/inputSchema"}};
  for (const auto& [wrapper, path] : cases) {
    ExpectRefusal(wrapper, Cat("send the inner schema, which is at ", path));
  }
  ExpectRefusal(R"({"city": {"type": "string"}, "year": {"type": "integer"}})",
                "#/city: expected a keyword, found a schema under another name");
  ExpectRefusal(R"({"title": "string", "year": "integer"})",
                "#/year: expected a keyword, found a name with a type");
  ExpectRefusal(R"({"type": "json_object"})", "#/type: expected null, boolean");
}

TEST(Wrappers, AreNotDetectedInValidSchemas) {
  ExpectLanguage(R"({"properties": {"name": {}, "schema": {"type": "integer"}}})",
                 {R"({"schema": 1})"}, {R"({"schema": ""})"});
  ExpectLanguage(R"({"type": "integer", "name": "x", "schema": {"type": "string"}})", {"1"},
                 {"\"\""});
  ExpectLanguage(R"({"title": "Any", "$defs": {"type": {}}, "default": {"type": "null"}})", {"1"},
                 {});
  ExpectLanguage(R"({"title": "string", "pattern": "null"})", {R"("null")"}, {R"("a")"});
}

TEST(Formats, OfIntegersAreRanges) {
  const char* cases[][5] = {{"int8", "-129", "-128", "127", "128"},
                            {"uint16", "-1", "0", "65535", "65536"},
                            {"uint32", "-1", "0", "4294967295", "4294967296"},
                            {"int64", "-9223372036854775809", "-9223372036854775808",
                             "9223372036854775807", "9223372036854775808"},
                            {"uint64", "-1", "0", "18446744073709551615", "18446744073709551616"}};
  for (const auto& [name, below, least, most, above] : cases) {
    ExpectLanguage(Cat(R"({"type": "integer", "format": ")", name, "\"}"), {least, most},
                   {below, above});
  }
  ExpectLanguage(R"({"type": "string", "format": "int64"})", {R"("12")"}, {"12"});
}

TEST(Formats, ThatAreUnknownAreAnnotations) {
  for (const char* name : {"url", "json", "byte", "ulid", ""}) {
    ExpectLanguage(Cat(R"({"type": "string", "maxLength": 3, "format": ")", name, "\"}"),
                   {R"("a ?")"}, {R"("abcd")"});
  }
}

TEST(Formats, OfTheStandardAreAllEnforced) {
  ExpectLanguage(R"({"format": "iri"})", {"\"http://a.de/ü\""}, {"\"/ü\"", R"("a:b c")"});
  ExpectLanguage(R"({"format": "iri-reference"})", {"\"/ü\""}, {R"("b c")"});
  ExpectLanguage(R"({"format": "idn-email"})", {"\"é@münchen.de\""}, {"\"é\""});
  ExpectLanguage(R"({"format": "idn-hostname"})", {"\"münchen.de\"", R"("A.b")"}, {"\"-ü.de\""});
  ExpectLanguage(R"({"format": "uri-template"})", {R"("/a/{b}{?c,d*}")"}, {R"("/a/{b")"});
  ExpectLanguage(R"({"format": "relative-json-pointer"})", {R"("1/a")", R"("0#")"}, {R"("/a")"});
  ExpectLanguage(R"({"format": "regex"})", {R"("^([a-z_-]+\\.(x|y)){2,10}$")", R"("")"},
                 {R"("(a")", R"("[z-a]")", R"("a{3,2}")", R"("*")", R"("a**")", R"("[^]")"});
}

TEST(Multiples, OfDecimalsAreExact) {
  for (const int thousandths : {1, 10, 50, 100, 330, 2500}) {
    Texts inside, outside;
    for (int value = -300; value <= 20'000; value += 1 + value * value / 1'000'000) {
      (value % thousandths == 0 ? inside : outside).push_back(absl::StrFormat("%.3f", value / 1e3));
    }
    ExpectLanguage(Cat(R"({"multipleOf": )", thousandths / 1e3, "}"), inside, outside);
  }
  ExpectLanguage(R"({"multipleOf": 0.01, "minimum": 0})", {"0.07", "19.99", "5", "1.5"},
                 {"0.075", "-1"});
  ExpectLanguage(R"({"multipleOf": 0.01, "enum": [0.07, 0.075]})", {"0.07"}, {"0.075"});
  ExpectLanguage(R"({"multipleOf": 1e-8})", {"123456789.00000001"}, {"0.000000001"});
}

TEST(Patterns, HaveWordBoundaries) {
  ExpectLanguage(R"({"pattern": "\\bcat\\b"})", {R"("cat")", R"("a cat.")", "\"«cat»\""},
                 {R"("cats")", R"("_cat")", "\"écat\""});
  ExpectLanguage(R"~({"pattern": "^(?!.*\\b(foo|bar)\\b).{1,40}$"})~", {R"("food bars")"},
                 {R"("a bar.")"});
  // Before 3.14, Python finds no \B in an empty text.
  ExpectLanguage(R"({"pattern": "\\B"})", {R"("ab")", R"("-")"}, {R"("a")", R"("")"});
  ExpectLanguage(R"({"not": {"pattern": "\\B"}, "type": "string"})", {R"("a")"}, {R"("")"});
}

TEST(Patterns, HaveFlags) {
  ExpectLanguage(R"~({"pattern": "(?i)^(yes|[m-o]é)$"})~", {R"("yEs")", "\"NÉ\""},
                 {R"("yep")", "\"yeſ\""});
  ExpectLanguage(R"~({"pattern": "(?i)^[^k]$"})~", {R"("a")"}, {R"("k")", R"("K")", R"("\u212a")"});
  ExpectLanguage(R"~({"pattern": "^(?i:a(?-i:b))c$"})~", {R"("Abc")"}, {R"("ABc")", R"("AbC")"});
  ExpectLanguage(R"~({"pattern": "(?s)\\Aa.b\\Z"})~", {R"("a\nb")"}, {R"("ca\nb")"});
  ExpectLanguage(R"~({"pattern": "(?m)^b$"})~", {R"("a\nb\nc")", R"("b")"}, {R"("ab\nc")"});
}

TEST(Patterns, LookBehind) {
  ExpectLanguage(R"~({"pattern": "^[a-z.-]+(?<!-|\\.git)$"})~", {R"("a-b")", R"("git")"},
                 {R"("a-")", R"("a.git")"});
  ExpectLanguage(R"~({"pattern": "(?=.(?<=^ab))"})~", {R"("abc")"}, {R"("cab")", R"("a")"});
}

TEST(References, ResolveAnchorsAndIds) {
  ExpectLanguage(R"({"$id": "https://example.com/s/root.json", "prefixItems": [
        {"$ref": "#one"}, {"$ref": "two.json"}, {"$ref": "../s/root.json#/$defs/c"}],
        "$defs": {"a": {"$anchor": "one", "const": 1}, "c": {"const": 3},
                  "b": {"$id": "two.json", "$ref": "#/$defs/c", "$defs": {"c": {"const": 2}}}}})",
                 {"[1, 2, 3]"}, {"[2]", "[1, 3]", "[1, 2, 2]"});
  ExpectLanguage(R"({"$schema": "http://json-schema.org/draft-04/schema#", "items": {"$ref": "#a"},
                     "definitions": {"x": {"id": "#a", "type": "null"}}})",
                 {"[null]"}, {"[1]"});
  ExpectRefusal(R"({"$ref": "#a", "default": {"$anchor": "a"}})", "there is nothing at");
  ExpectRefusal(R"({"$ref": "#/$defs/a", "$defs": {"a": {}}, "$defs": {}})", "comes twice");
}

TEST(Unevaluated, ActsAsItemsOrAdditionalPropertiesWhereNoOtherSchemaApplies) {
  ExpectLanguage(R"({"properties": {"a": {}}, "unevaluatedProperties": false,
                     "prefixItems": [{}], "unevaluatedItems": {"type": "null"}})",
                 {R"({"a": 1})", "[1, null]"}, {R"({"b": 1})", "[1, 1]"});
}

}  // namespace
}  // namespace reprise
