#include "tests/constraint/example_schemas.h"

#include <algorithm>
#include <iterator>

#include "engine/base/check.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "kernels/sampling.h"
#include "nlohmann/json.hpp"
#include "tests/support/paths.h"

namespace reprise {
namespace {

using Json = nlohmann::ordered_json;

std::vector<std::string> Spellings(const Json& documents) {
  std::vector<std::string> texts;
  for (const Json& document : documents) {
    texts.insert(texts.end(), {document.dump(), document.dump(2), document.dump(-1, ' ', true)});
  }
  return texts;
}

}  // namespace

const std::vector<ExampleSchema>& ExampleSchemas() {
  static const std::vector<ExampleSchema> examples = [] {
    std::vector<ExampleSchema> all;
    for (const Json& one : Json::parse(*ReadFile(SourcePath("tests/constraint/schemas.json")))) {
      all.push_back({one["name"].get<std::string>(), one["schema"].dump(), Spellings(one["valid"]),
                     Spellings(one["invalid"])});
    }
    return all;
  }();
  return examples;
}

const Vocabulary& AwkwardVocabulary() {
  static const Vocabulary vocabulary = [] {
    Vocabulary all;
    for (int byte = 0; byte < 256; ++byte) all.Set(byte, std::string(1, byte));
    all.Set(kEos, "<eos>", /*special=*/true);
    all.Set(kSpecial, "<s>", /*special=*/true);
    all.Set(kAdded, "<call>");
    all.Set(kOpenThought, "<think>");
    all.Set(kCloseThought, "</think>");
    for (const int32_t token : {kAdded, kOpenThought, kCloseThought}) all.MarkAdded(token);
    for (const char* bytes :
         {"{\"",      "\":",          "\":\"",     "\": ",     "\",",     "\",\"",
          "\"}",      "\"]",          "\"\"",      " \"",      ".\",\n",  ",\"",
          "},",       "}}",           "]}",        "],[",      "[[",      "]]",
          "[{\"",     "{}",           "[]",        "}\n",      ",\n",     "\n\n\n",
          "  ",       "\r\n",         ":1,",       "1]",       "0.",      "00",
          "12",       "999",          "e-",        "-0",       "true",    "false}",
          "null,",    "ull",          "name",      "id",       "a",       "abc",
          " the end", "value\":",     "@example.", "\\\"",     "\\\\",    "\\n",
          "\\u",      "\\u00",        "\\ud83d",   "\\ude00",  "d83d\\u", "é",
          "漢字",     "😀",           "\xF0\x9F",  "\x98\x80", "\x80\"",  "a\xC3",
          "\xA9\xF0", "\xED\xA0\x80", "\u2028",    "<call",    ">{",      "k>\n{",
          ""}) {
      all.Set(all.size(), bytes);
    }
    return all;
  }();
  return vocabulary;
}

absl::StatusOr<Rule> DocumentRule(GrammarBuilder& builder, const std::string& schema) {
  ASSIGN_OR_RETURN(const Rule value, builder.Json(schema));
  return builder.Sequence({builder.Space(), value, builder.Space()});
}

absl::StatusOr<Matcher> StartDocument(GrammarCache& cache, const std::string& schema) {
  return cache.Start(schema,
                     [&](GrammarBuilder& builder) { return DocumentRule(builder, schema); });
}

std::vector<int32_t> AllowedTokens(const Matcher& matcher, int32_t size) {
  std::vector<uint32_t> mask(MaskWords(size), 0xA5A5A5A5);  // FillMask must overwrite this.
  REPRISE_CHECK(matcher.FillMask(mask).ok());
  std::vector<int32_t> tokens;
  for (int32_t token = 0; token < std::ssize(mask) * kMaskWordBits; ++token) {
    if (MaskAllows(mask.data(), token)) tokens.push_back(token);
  }
  return tokens;
}

std::vector<int32_t> AcceptedTokens(const Matcher& matcher, int32_t size) {
  std::vector<int32_t> tokens;
  for (int32_t token = -1; token < size + 40; ++token) {
    if (Matcher(matcher).Accept(token)) tokens.push_back(token);
  }
  return tokens;
}

int32_t PickToken(const std::vector<int32_t>& allowed, std::mt19937& random) {
  std::vector<int32_t> closing;
  std::ranges::copy_if(allowed, std::back_inserter(closing), [](int32_t token) {
    return token == kEos ||
           AwkwardVocabulary().bytes(token).find_first_of("\"]}@") != std::string_view::npos;
  });
  const std::vector<int32_t>& from = !closing.empty() && random() % 2 == 0 ? closing : allowed;
  return from[random() % from.size()];
}

std::string ToJson(const std::vector<std::pair<std::string, std::string>>& pairs) {
  Json list = Json::array();
  for (const auto& [schema, text] : pairs) list.push_back(Json::array({schema, text}));
  return list.dump();
}

bool IsJson(const std::string& text) { return Json::accept(text); }

}  // namespace reprise
