// Which texts a schema's grammar accepts, and which schemas are refused.
#include <chrono>
#include <regex>

#include "absl/strings/str_format.h"
#include "engine/constraint/automata/regex.h"
#include "tests/constraint/expect_language.h"

namespace reprise {
namespace {

TEST(Strings, AreValidUnicodeInAnySpelling) {
  ExpectLanguage(R"({"type": "string", "maxLength": 1})",
                 {R"("\u0061")", R"("\uD83D\ude00")", R"("\/")", R"("\u0000")", "\"\x7F\"",
                  "\"\xF4\x8F\xBF\xBF\"", "\"\xED\x9F\xBF\""},
                 {R"("\ud83d")", R"("\ude00")", R"("\ud83d\u0061")", R"("\x41")", R"("\u12")",
                  "\"\n\"", "\"\xC0\x80\"", "\"\xE0\x80\x80\"", "\"\xED\xA0\x80\"",
                  "\"\xF4\x90\x80\x80\"", "\"\xF0\x80\x80\x80\"", "\"\xC3\"", "\"\x80\""});
}

TEST(Strings, MayHaveLengthLimitsTooLargeForAnAutomaton) {
  ExpectLanguage(R"({"minLength": 50000, "maxLength": 1e9, "pattern": "^(ab)*$"})",
                 {Cat("\"", Repeated(25000, "ab"), "\"")},
                 {Cat("\"", Repeated(24999, "ab"), "\"")});
}

TEST(Objects, NeverRepeatADeclaredName) {
  ExpectLanguage(R"({"properties": {"aé/": {"type": "null"}}})",
                 {R"({"a\u00e9\/": null})", R"({"aé/": null, "\u0061é": 1})"},
                 {R"({"aé/": null, "aé/": null})", R"({"\u0061é/": 1})", R"({"a\u00E9/": 1})",
                  R"({"b": 1, "aé\/": 1})", R"({"aé/": null,})", "{,}"});
}

TEST(Space, IsBounded) {
  ExpectLanguage("true", {" [\r\n\t\t1 ,\n\n" + std::string(40, ' ') + "2  ]\n"},
                 {"\n\n\n1", "[   ]", "[\t\t]", "[ \n]", "[\n \t]", "1\n" + std::string(41, ' '),
                  "1\n" + std::string(11, '\t')});
}

TEST(Numbers, InAnEnumHaveTrailingZerosOnlyIfTheEnumHasAFraction) {
  ExpectLanguage(R"({"enum": [17, 2.0]})", {"17", "2"}, {"17.0", "2.0"});
  ExpectLanguage(R"({"enum": [1, 1.5, 0.50]})", {"1", "1.0", "1.5", "0.5", "0.50"}, {"1.", "1.05"});
}

TEST(Numbers, AreFiniteAndWellFormed) {
  ExpectLanguage(R"({"type": "number"})", {"-0", "0e0", "12.5E+3", "9.9e307", "1e-999"},
                 {"1e309", "99e307", "01", "1.", ".5", "+1", "-", "1e", std::string(400, '9')});
}

TEST(Numbers, MeetExclusiveBoundsOnceRounded) {
  ExpectLanguage(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})",
                 {"5e-324", "0.9999999999999999"},
                 {"1e-400", "0.99999999999999999", "-0.0", "1e0"});
}

TEST(Numbers, MeetTheirBoundsAsStrtodReadsThem) {
  const Texts bounds = {"-1250", "-99.5", "-1", "-0.03", "0", "2e-11", "0.5", "9", "10", "1.07e12"};
  Texts numerals = bounds;
  for (const char* sign : {"", "-"}) {
    for (const char* digits : {"1", "1.0", "1.069", "1.07", "1.25", "1.2501", "2", "3", "9.95"}) {
      for (const char* exponent : {"", "e0", "e1", "E+03", "e12", "e13", "e-1", "e-02", "e-11"}) {
        numerals.push_back(Cat(sign, digits, exponent));
      }
    }
    for (const char* plain : {"0.029", "0.030", "0.5001", "8", "99", "100", "1249", "1251"}) {
      numerals.push_back(Cat(sign, plain));
    }
  }
  for (size_t low = 0; low < bounds.size(); ++low) {
    for (size_t high = low + 1; high < bounds.size(); ++high) {
      const bool open = (low + high) % 2 == 0;
      const double min = std::stod(bounds[low]), max = std::stod(bounds[high]);
      Texts inside, outside;
      for (const std::string& numeral : numerals) {
        const double value = std::stod(numeral);
        const bool fits = open ? min < value && value < max : min <= value && value <= max;
        (fits ? inside : outside).push_back(numeral);
      }
      ExpectLanguage(Cat("{\"", open ? "exclusiveMinimum" : "minimum", "\": ", bounds[low], ", \"",
                         open ? "exclusiveMaximum" : "maximum", "\": ", bounds[high], "}"),
                     inside, outside);
    }
  }
}

TEST(Numbers, AreMultiplesWithinFractionalBounds) {
  Texts inside, outside;
  for (int value = -150; value <= 1100; ++value) {
    (value % 7 == 0 && value > -105 && value < 1001 ? inside : outside).push_back(Cat(value));
  }
  ExpectLanguage(R"({"type": "integer", "multipleOf": 7, "minimum": -104.5, "maximum": 1000.9})",
                 inside, outside);
  ExpectLanguage(R"({"multipleOf": 3600, "minimum": 0, "maximum": 86400})", {"86400", "7200.0"},
                 {"360", "90000", "3600.5"});
  ExpectLanguage(R"({"multipleOf": 0.125})", {"-1.375", "2.50", "7"}, {"1.3", "0.0625"});
  ExpectLanguage(R"({"format": "int32"})", {"-2147483648"}, {"2147483648"});
}

TEST(Numbers, AreMultiplesOfLargeRoundDivisors) {
  for (const int64_t divisor : {1, 96, 625, 1000, 1024, 3600, 60'000, 86'400, 1'000'000'000}) {
    Texts inside, outside;
    for (int64_t i = -1200; i <= 1200; ++i) {
      for (const int64_t value : {i, i * divisor / 10, i * divisor / 16, i * divisor + i % 3}) {
        (value % divisor == 0 ? inside : outside).push_back(Cat(value));
      }
    }
    // With the bounds that Zod gives every integer.
    ExpectLanguage(Cat(R"({"type": "integer", "minimum": -9007199254740991, )",
                       R"("maximum": 9007199254740991, "multipleOf": )", divisor, "}"),
                   inside, outside);
  }
}

TEST(Formats, HaveJustTheDatesThatExist) {
  Texts real, unreal = {"\"0000-01-01\""};
  for (const int year : {1, 400, 1900, 1996, 2000, 2023, 2100}) {
    for (int month = 0; month <= 13; ++month) {
      for (int day = 0; day <= 32; ++day) {
        ((std::chrono::year(year) / month / day).ok() ? real : unreal)
            .push_back(absl::StrFormat("\"%04d-%02d-%02d\"", year, month, day));
      }
    }
  }
  ExpectLanguage(R"({"format": "date"})", real, unreal);
}

TEST(Formats, AllowOnlyWhatStrictValidatorsAccept) {
  ExpectLanguage(R"({"format": "duration"})", {R"("P1Y0M2DT3M4S")", R"("P2W")"},
                 {R"("P1Y2D")", R"("PT1H2S")", R"("P1DT")", R"("P")"});
  ExpectLanguage(R"({"format": "hostname"})", {R"("a--b.abc--d")"}, {R"("a.xn--X")", R"("a-.b")"});
}

TEST(Formats, CoverPydanticsOwn) {
  ExpectLanguage(R"({"format": "base64"})", {R"("")", R"("aGk=")"}, {R"("aGk")"});
  ExpectLanguage(R"({"format": "ipvanyaddress"})", {R"("::1")", R"("1.2.3.4")"}, {R"("01.2.3.4")"});
  ExpectLanguage(R"({"format": "uuid7"})", {R"("01890a5d-ac96-774b-bcce-b302099a8057")"},
                 {R"("01890a5d-ac96-474b-bcce-b302099a8057")"});
}

TEST(Patterns, AgreeWithTheStandardLibraryOnAllShortTexts) {
  Texts texts = {""};
  for (size_t i = 0; texts[i].size() < 5; ++i) {
    for (const char letter : {'a', 'b', '1', '-'}) texts.push_back(texts[i] + letter);
  }
  for (const char* pattern : {"",
                              "ab",
                              "^a|b$",
                              "^(a|b1)*$",
                              "^a{2,3}?b{2}",
                              "^(a*)*-$",
                              "^[^a-]+$",
                              R"(\d\D|^\W)",
                              "^(?=.*1)(?!.*--).{3,}$",
                              "a(?!b|$)",
                              "^(?:(?=a)..)+$",
                              "(?!(?!a).)..$",
                              "^(a|^b)+$",
                              R"(^[\x61\-]\u0062?$)",
                              "^$",
                              "(a|)b{0}1",
                              R"(\ba\b)",
                              R"(^(a\B|-|1\b)*b$)",
                              R"(.\B.\b$)",
                              R"(^(?!.*\b1).+\b-)"}) {
    constraint::Budget budget;
    ASSERT_OK_AND_ASSIGN(const constraint::Automaton automaton,
                         constraint::TextsContaining(pattern, constraint::Match::kSurely, budget));
    const std::regex regex(pattern);
    for (const std::string& text : texts) {
      ASSERT_EQ(automaton.Accepts(constraint::CodePoints(text)), std::regex_search(text, regex))
          << pattern << " on " << text;
    }
  }
}

TEST(Patterns, AllowOnlyWhatBothEcmaAndPythonMatch) {
  ExpectLanguage(R"({"pattern": "^\\d\\D$"})", {"\"1é\""}, {"\"٣a\"", "\"1٣\"", R"("1a\n")"});
  ExpectLanguage(R"({"pattern": "^\\S.$"})", {"\"a😀\""},
                 {R"("\u001ca")", R"("\ufeffa")", R"("a\r")"});
  ExpectLanguage(R"~({"pattern": "^(?!a$)"})~", {R"("a\n\n")"}, {R"("a")", R"("a\n")"});
  ExpectLanguage(R"({"pattern": "^(?<x>\\p{Lu})\\P{L}$"})", {"\"É1\""}, {"\"é1\"", "\"ÉÉ\""});
}

TEST(Schemas, MayHaveAByteOrderMarkAndUnusedDefinitions) {
  ExpectLanguage("\xEF\xBB\xBF{\r\n\"type\": \"null\", \"$defs\": {\"a\": {\"type\": 1}}}  \r\n",
                 {"null"}, {"1"});
}

TEST(Refusals, NameTheKeywordAndItsPath) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "#: not valid JSON"},
      {R"({"items": {"type": })", "#/items: not valid JSON: parse error at line 1, column 20"},
      {R"({"maximum": 1e999})", "not valid JSON"},
      {"[]", "#: expected a schema, which is an object or a boolean, found an array"},
      {R"({"type": "null", "type": "null"})", "#/type: this key comes twice"},
      {R"({"type": ["text"]})", "#/type: expected null, boolean"},
      {R"({"properties": {"a/b": {"minLength": -1}}})", "#/properties/a~1b/minLength: expected"},
      {R"({"required": true})", "#/required: expected an array, found a boolean"},
      {R"({"anyOf": [{}, {"extends": {}}]})", "#/anyOf/1/extends: this keyword is not supported"},
      {R"({"contains": {}, "maxContains": 2})", "#/maxContains: this keyword"},
      {R"({"unevaluatedProperties": false, "allOf": [{}]})", "#/unevaluatedProperties: not supp"},
      {R"({"multipleOf": 0})", "#/multipleOf: expected a number above 0"},
      {R"({"const": 1e30})", "#/const: a number is past the limit of 2^64"},
      {R"({"uniqueItems": true, "items": {"maxItems": 2}})", "#/uniqueItems: not supported"},
      {R"({"$ref": "other.json"})", "#/$ref: expected a pointer into this schema"},
      {R"({"$ref": "#/$defs/A"})", "#/$ref: there is nothing at \"#/$defs/A\""},
      {R"({"anyOf": [{"$ref": "#"}]})", "#: refers to itself"},
      {R"~({"pattern": "(a)\\1"})~",
       "#/pattern: in \"(a)\\1\", after 5 bytes, \\1 is not supported"},
      {R"~({"pattern": "(?<=a$)b"})~", "a lookbehind that holds $"},
      {R"({"pattern": "(?x)a"})", "only i, m and s are supported"},
      {R"({"pattern": "a{,3}"})", "expected {n}, {n,} or {n,m}"},
      {R"({"pattern": "a++"})", "nothing to repeat"},
      {R"({"pattern": "[a"})", "expected ] to close a class"}};
  for (const auto& [schema, message] : cases) ExpectRefusal(schema, message);
}

TEST(Refusals, NameTheSubschemaThatNoValueMeets) {
  for (const char* impossible :
       {"false", R"({"enum": []})", R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})",
        R"({"type": "integer", "minimum": 1, "maximum": 6, "multipleOf": 7})",
        R"({"type": "string", "pattern": "^(aa)*$", "minLength": 999, "maxLength": 999})",
        R"({"type": "string", "format": "date", "maxLength": 9})",
        R"({"type": "array", "minItems": 3, "uniqueItems": true, "items": {"type": "boolean"}})",
        R"({"type": "object", "minProperties": 1, "additionalProperties": false})",
        R"({"type": "object", "required": ["a", "b"], "maxProperties": 1})"}) {
    ExpectRefusal(
        Cat(R"({"type": "object", "required": ["x"], "properties": {"x": )", impossible, "}}"),
        "#/properties/x: no value meets this schema");
    ExpectLanguage(Cat(R"({"properties": {"x": )", impossible, "}}"), {"{}"}, {R"({"x": 1})"});
  }
  ExpectRefusal(R"({"type": "array", "minItems": 1, "items": {"$ref": "#"}})",
                "limit of 64 levels");
  EXPECT_TRUE(
      FailsWith(GrammarBuilder().Json(R"({"type": "string"})", GrammarBuilder::Root::kObject),
                absl::StatusCode::kInvalidArgument, "#: no object meets this schema"));
}

TEST(SlowRefusals, StateTheLimitThatWasExceeded) {
  const auto chain = [](int links, const std::string& link) {
    return Cat(R"({"$ref": "#/d/0", "d": {)", Repeated(links, "\"<i>\": " + link, ","), ", \"",
               links, "\": {}}}");
  };
  const std::string next = R"({"$ref": "#/d/<i+1>"})";
  const std::string steps = "more than the limit of 30000000 steps";
  ExpectRefusal(std::string(8 << 20, ' '), "has 8388608 bytes, and the limit is 262144");
  ExpectRefusal(Repeated(20'000, R"({"items":)"), "#/items/items/");
  ExpectRefusal(std::string(200'000, '['), "nested deeper than the limit of 128");
  ExpectRefusal(chain(5000, next), "chained deeper than the limit of 64");
  ExpectRefusal(chain(20, Cat(R"({"anyOf": [)", next, ",", next, "]}")), "the limit of 512");
  ExpectRefusal(Cat(R"({"required": [)", Repeated(1025, "\"<i>\"", ","), "]}"),
                "the limit is 1024");
  ExpectRefusal(Cat(R"({"patternProperties": {)", Repeated(5, "\"<i>\": {}", ","), "}}"),
                "more kinds than the limit of 16");
  ExpectRefusal(Cat(R"({"pattern": ")", std::string(50'000, '('), "\"}"), "the limit of 32");
  ExpectRefusal(R"({"pattern": "a.{40}$"})", steps);
  ExpectRefusal(R"({"pattern": "((a{9999}){9999}){9999}"})", steps);
  ExpectRefusal(R"({"multipleOf": 999999937})", steps);
  // Each alternative has its own copy of what two enums have in common.
  const std::string listed = Cat(R"({"enum": [null, ")", std::string(100'000, 'x'), "\"]}");
  ExpectRefusal(Cat(R"({"type": "null", "allOf": [)", listed, R"(], "a": )", listed,
                    R"(, "anyOf": [)", Repeated(500, R"({"$ref": "#/a"})", ","), "]}"),
                steps);
  ExpectRefusal(Cat(R"({"prefixItems": [)", Repeated(8000, R"({"maximum": 1.<i>7})", ","), "]}"),
                steps);
}

TEST(Schemas, MayBeLarge) {
  ExpectLanguage(Cat(R"({"enum": [)", Repeated(10'000, R"("value <i>")", ","), "]}"),
                 {R"("value 9999")"}, {R"("value 10000")"});
  ExpectLanguage(
      Cat(R"({"properties": {)", Repeated(1024, R"("p<i>": {"type": "string"})", ","), "}}"),
      {R"({"p7": "", "p1023": ""})"}, {R"({"p1023": 1})"});
  const std::string tagged = R"({"type": "object", "required": ["name", "tag"],
      "properties": {"name": {"type": "string"}, "tag": {"const": <i>}}})";
  ExpectLanguage(Cat(R"({"oneOf": [)", Repeated(200, tagged, ","), "]}"),
                 {R"({"name": "", "tag": 199})"}, {R"({"name": "", "tag": 200})"});
}

}  // namespace
}  // namespace reprise
