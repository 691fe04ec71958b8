// The schemas of schemas.json, with their documents, and a vocabulary to spell those in.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "engine/constraint/grammar_cache.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

// All are JSON text. Each document comes compact, indented, and with only ASCII.
struct Sample {
  std::string name;
  std::string schema;
  std::vector<std::string> valid;
  std::vector<std::string> invalid;
};
const std::vector<Sample>& Samples();

// Each id below 256 is that byte. After the ids below come ordinary tokens that span JSON's parts,
// and that split its characters and escapes.
enum : int32_t { kEos = 256, kSpecial, kAdded, kOpenThought, kCloseThought };
const Vocabulary& AwkwardVocabulary();

// As a request's json_schema is composed.
absl::StatusOr<Rule> Document(GrammarBuilder& builder, const std::string& schema);
absl::StatusOr<Matcher> StartDocument(GrammarCache& cache, const std::string& schema);

// The tokens in a matcher's mask. The mask has room for `size` tokens.
std::vector<int32_t> Allowed(const Matcher& matcher, int32_t size = AwkwardVocabulary().size());

// One of `allowed`, which is not empty: half of the time, one that closes something.
int32_t Pick(const std::vector<int32_t>& allowed, std::mt19937& random);

// For each pair of a schema and a document, as validate.py reads them.
std::string ToJson(const std::vector<std::pair<std::string, std::string>>& pairs);
bool IsJson(const std::string& text);

}  // namespace reprise
