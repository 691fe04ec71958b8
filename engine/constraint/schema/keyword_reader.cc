#include "engine/constraint/schema/keyword_reader.h"

#include <algorithm>
#include <array>

namespace reprise::constraint {
namespace {

using Effort = Leniency::Effort;

constexpr std::array kStructureKeywords = {"items", "nullable", "properties", "required", "type"};
// Like kStructureKeywords, these cost only in proportion to their text.
constexpr std::array kCheapKeywords = {"$ref",
                                       "additionalItems",
                                       "additionalProperties",
                                       "allOf",
                                       "anyOf",
                                       "const",
                                       "discriminator",
                                       "enum",
                                       "maxItems",
                                       "maxLength",
                                       "minItems",
                                       "minLength",
                                       "oneOf",
                                       "prefixItems"};

}  // namespace

KeywordReader::KeywordReader(const JsonValue& json, const Schema& schema, Leniency* leniency)
    : json_(json), schema_(schema), leniency_(leniency) {
  if (leniency == nullptr) return;
  path_ = schema.Path();
  leniency->schemas[path_] = &json;
}

const JsonValue* KeywordReader::Find(std::string_view keyword) {
  const JsonValue* value = json_.Find(keyword);
  if (value == nullptr) return nullptr;
  if (IsLeftOut(keyword)) {
    Report(keyword);
    return nullptr;
  }
  if (!value->is_repeated) return value;
  Fail(keyword, "this key comes twice");
  return nullptr;
}

const JsonValue* KeywordReader::Find(std::string_view keyword, Kind kind) {
  const JsonValue* value = Find(keyword);
  if (value == nullptr || value->kind == kind) return value;
  Fail(keyword, "expected ", NameOf(kind), ", found ", NameOf(value->kind));
  return nullptr;
}

std::span<const JsonValue> KeywordReader::Children(std::string_view keyword, Kind kind) {
  const JsonValue* value = Find(keyword, kind);
  return value ? std::span(value->children) : std::span<const JsonValue>();
}

bool KeywordReader::KeepsOneOfExclusive() {
  const bool is_kept = leniency_ == nullptr || (leniency_->effort < Effort::kNoAutomata &&
                                                !leniency_->omitted.contains(PathOf("oneOf")));
  if (!is_kept) Report("oneOf");
  return is_kept;
}

bool KeywordReader::LeaveOutFailed() {
  if (status_.ok() || leniency_ == nullptr || !left_out_.insert(failed_).second) return false;
  status_ = absl::OkStatus();
  Report(failed_);
  return !failed_.empty();
}

std::string KeywordReader::PathOf(std::string_view keyword) const {
  return (leniency_ ? path_ : schema_.Path()) + (keyword.empty() ? "" : PathSegment(keyword));
}

bool KeywordReader::IsLeftOut(std::string_view keyword) const {
  if (leniency_ == nullptr) return false;
  const auto is_gone = [&](std::string_view other) {
    return json_.Find(other) && IsLeftOut(other);
  };
  // Each keyword below depends on a sibling, and would allow too little if the sibling alone were
  // left out.
  if (keyword == "additionalProperties" &&
      (is_gone("properties") || is_gone("patternProperties"))) {
    return true;
  }
  if (keyword == "items" && is_gone("prefixItems")) return true;
  if (keyword == "contains" && is_gone("minContains")) return true;

  const bool is_structural = std::ranges::count(kStructureKeywords, keyword) > 0;
  const bool is_cheap = is_structural || std::ranges::count(kCheapKeywords, keyword) > 0;
  if (leniency_->effort == Effort::kStructureOnly && !is_structural) return true;
  if (leniency_->effort == Effort::kNoAutomata && !is_cheap) return true;
  return left_out_.contains(keyword) ||
         leniency_->omitted.count(PathOf(keyword)) > (keyword == "oneOf" ? 1 : 0);
}

void KeywordReader::Report(std::string_view keyword) {
  is_partial_ = true;
  leniency_->unchecked.insert(PathOf(keyword));
}

}  // namespace reprise::constraint
