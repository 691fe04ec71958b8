// The example schemas of schemas.json with their documents, a small vocabulary that is hard on
// masks, and helpers for driving a Matcher.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "engine/constraint/grammar_cache.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

// The schema and the documents are JSON text. Each document is listed three times in a row:
// compact, indented, and with everything outside ASCII escaped.
struct ExampleSchema {
  std::string name;
  std::string schema;
  std::vector<std::string> valid;
  std::vector<std::string> invalid;
};
const std::vector<ExampleSchema>& ExampleSchemas();

// In AwkwardVocabulary, each id below 256 is that byte, and the ids named here follow. The rest are
// ordinary tokens that span several of JSON's lexemes, or end inside a character or an escape.
enum : int32_t { kEos = 256, kSpecial, kAdded, kOpenThought, kCloseThought };
const Vocabulary& AwkwardVocabulary();

// A value that meets `schema`, with optional white space around it, as for a request's json_schema.
absl::StatusOr<Rule> DocumentRule(GrammarBuilder& builder, const std::string& schema);
absl::StatusOr<Matcher> StartDocument(GrammarCache& cache, const std::string& schema);

// The tokens in a matcher's mask. The mask has room for `size` tokens.
std::vector<int32_t> AllowedTokens(const Matcher& matcher,
                                   int32_t size = AwkwardVocabulary().size());

// The tokens that Matcher::Accept takes, which a mask must equal. It also tries ids on both sides
// of a vocabulary of `size` tokens.
std::vector<int32_t> AcceptedTokens(const Matcher& matcher,
                                    int32_t size = AwkwardVocabulary().size());

// A random token of `allowed`, which must not be empty. Half of the time it prefers a token that
// brings the answer nearer its end, such as a quote or a closing bracket.
int32_t PickToken(const std::vector<int32_t>& allowed, std::mt19937& random);

// Pairs of a schema and a document, in the format that validate.py reads.
std::string ToJson(const std::vector<std::pair<std::string, std::string>>& pairs);
bool IsJson(const std::string& text);

}  // namespace reprise
