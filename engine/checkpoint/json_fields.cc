#include "engine/checkpoint/json_fields.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxQuotedLength = 80;

std::string Describe(const Json& value) {
  if (value.is_null()) return "nothing";
  if (value.is_number_float() && !std::isfinite(value.get<double>()))
    return Cat(value.get<double>());
  if (value.is_structured()) return Cat("an ", value.type_name());
  return value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace)
      .substr(0, kMaxQuotedLength);
}

}  // namespace

std::string Quoted(const std::string& text) { return Describe(text.substr(0, kMaxQuotedLength)); }

JsonFields::JsonFields(const Json& object, absl::Status& status, std::string prefix)
    : object_(object), status_(status), prefix_(std::move(prefix)) {}

bool JsonFields::Has(const std::string& key) const { return !Get(key).is_null(); }

bool JsonFields::IsNull(const std::string& key) const { return object_.contains(key) && !Has(key); }

bool JsonFields::IsString(const std::string& key) const { return Get(key).is_string(); }

std::vector<std::string> JsonFields::Keys() const {
  std::vector<std::string> keys;
  if (!object_.is_object()) return keys;
  for (auto it = object_.begin(); it != object_.end(); ++it) keys.push_back(it.key());
  return keys;
}

bool JsonFields::Bool(const std::string& key, bool fallback) {
  if (Get(key).is_boolean()) return Get(key).get<bool>();
  Expect(!Has(key), key, "true or false");
  return fallback;
}

int64_t JsonFields::Integer(const std::string& key, Range<int64_t> range,
                            std::optional<int64_t> fallback) {
  return fallback && !Has(key) ? *fallback : ToInteger(key, Get(key), range);
}

double JsonFields::Number(const std::string& key, Range<double> range,
                          std::optional<double> fallback) {
  if (fallback && !Has(key)) return *fallback;
  if (Get(key).is_number()) {
    const auto number = Get(key).get<double>();
    if (number >= range.min && number <= range.max) return number;
  }
  Fail(key, Cat("a number from ", range.min, " to ", range.max), Get(key));
  return range.min;
}

std::string JsonFields::String(const std::string& key, const std::optional<std::string>& fallback) {
  return fallback && !Has(key) ? *fallback : ToString(key, Get(key));
}

std::string JsonFields::Choice(const std::string& key, const std::vector<std::string>& choices) {
  std::string choice = String(key, choices.front());
  Expect(std::ranges::count(choices, choice) > 0, key,
         Cat("\"", absl::StrJoin(choices, "\" or \""), "\""));
  return choice;
}

std::vector<int64_t> JsonFields::Integers(const std::string& key, Range<int64_t> range) {
  std::vector<int64_t> integers;
  for (const Json* item : Items(key)) integers.push_back(ToInteger(key, *item, range));
  return integers;
}

std::vector<std::string> JsonFields::Strings(const std::string& key) {
  std::vector<std::string> strings;
  for (const Json* item : Items(key)) strings.push_back(ToString(key, *item));
  return strings;
}

JsonFields JsonFields::Object(const std::string& key) {
  Expect(!Has(key) || Get(key).is_object(), key, "an object");
  return {Get(key), status_, Cat(prefix_, key, ".")};
}

void JsonFields::Expect(bool holds, const std::string& key, std::string_view expected) {
  if (!holds) Fail(key, expected, Get(key));
}

void JsonFields::Refuse(const UnsupportedSetting& setting) {
  Expect(!IsInUse(setting), setting.key,
         "none, because this setting changes the logits and Reprise lacks it");
}

std::string JsonFields::IgnoredDefaultsWarning(std::span<const UnsupportedSetting> settings) const {
  std::vector<std::string> keys;
  for (const UnsupportedSetting& setting : settings) {
    if (IsInUse(setting)) keys.push_back(prefix_ + setting.key);
  }
  if (keys.empty()) return "";
  return Cat("Reprise samples without these defaults of the model: ", absl::StrJoin(keys, ", "));
}

bool JsonFields::IsInUse(const UnsupportedSetting& setting) const {
  const Json& value = Get(setting.key);
  if (value.is_boolean()) return value.get<bool>();
  return value.is_number() ? value.get<double>() != setting.neutral : !value.empty();
}

const Json& JsonFields::Get(const std::string& key) const {
  static const Json kAbsent;
  const auto found = object_.find(key);
  return found == object_.end() ? kAbsent : *found;
}

std::vector<const Json*> JsonFields::Items(const std::string& key) const {
  if (Has(key) && !Get(key).is_array()) return {&Get(key)};
  std::vector<const Json*> items;
  for (const Json& item : Get(key)) items.push_back(&item);
  return items;
}

int64_t JsonFields::ToInteger(const std::string& key, const Json& value, Range<int64_t> range) {
  // Read as a double, so that 4096.0 counts as an integer. A double holds every range used exactly.
  if (value.is_number()) {
    const auto number = value.get<double>();
    if (number >= range.min && number <= range.max && number == std::floor(number)) {
      return static_cast<int64_t>(number);
    }
  }
  Fail(key, Cat("an integer from ", range.min, " to ", range.max), value);
  return range.min;
}

std::string JsonFields::ToString(const std::string& key, const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  Fail(key, "a string", value);
  return "";
}

void JsonFields::Fail(const std::string& key, std::string_view expected, const Json& found) {
  status_.Update(
      InvalidArgument(prefix_, key, ": expected ", expected, ", found ", Describe(found)));
}

}  // namespace reprise
