#include "tests/fuzz/mutators.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"

namespace reprise::fuzz {
namespace {

template <typename Items>
const auto& PickFrom(const Items& items, std::mt19937& random) {
  return items[random() % items.size()];
}

// Replaces `part`, which is a view into `text`.
void Replace(std::string& text, std::string_view part, const std::string& replacement) {
  text.replace(part.data() - text.data(), part.size(), replacement);
}

// The position after the string literal whose opening quote is at `begin`.
size_t StringEnd(std::string_view text, size_t begin) {
  size_t at = begin + 1;
  while (at < text.size() && text[at] != text[begin]) at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

// The position of the comma or closing bracket after the JSON value that starts at `begin`.
size_t JsonValueEnd(std::string_view text, size_t begin) {
  size_t at = begin;
  for (int depth = 0; at < text.size(); at = text[at] == '"' ? StringEnd(text, at) : at + 1) {
    if (text[at] == '{' || text[at] == '[') ++depth;
    if ((text[at] == '}' || text[at] == ']') && --depth < 0) break;
    if (text[at] == ',' && depth == 0) break;
  }
  return at;
}

struct JsonMember {
  std::string_view key;  // With its quotes.
  std::string_view value;
};

// The members of all objects in `text`, at any depth. It scans the text and does not parse it, so
// that one input can hold several JSON files and plain text.
std::vector<JsonMember> JsonMembers(std::string_view text) {
  std::vector<JsonMember> members;
  for (size_t at = text.find('"'); at != text.npos; at = text.find('"', StringEnd(text, at))) {
    const size_t end = StringEnd(text, at);
    if (!text.substr(end).starts_with(':')) continue;
    const size_t value = text.find_first_not_of(" \n", end + 1);
    if (value == text.npos) break;
    members.push_back(
        {text.substr(at, end - at), text.substr(value, JsonValueEnd(text, value) - value)});
  }
  return members;
}

// Another value for `member`. A string, array or object comes from a donor with the same key if
// there is one, and otherwise from one with the same type.
std::string OtherValue(const JsonMember& member, const std::vector<JsonMember>& donors,
                       std::mt19937& random) {
  constexpr std::array kNumbers = {"0", "1", "2", "3", "4", "8", "100", "0.5", "-1"};
  if (member.value.starts_with("true")) return "false";
  if (member.value.starts_with("false")) return "true";
  if (member.value.find_first_of("-0123456789") == 0) return PickFrom(kNumbers, random);
  std::vector<std::string_view> same_key;
  std::vector<std::string_view> same_type;
  for (const JsonMember& donor : donors) {
    if (donor.value == member.value) continue;
    if (donor.key == member.key) same_key.push_back(donor.value);
    if (donor.value.substr(0, 1) == member.value.substr(0, 1)) same_type.push_back(donor.value);
  }
  const std::vector<std::string_view>& values = same_key.empty() ? same_type : same_key;
  return std::string(values.empty() ? "null" : PickFrom(values, random));
}

struct TemplateParts {
  std::vector<std::string_view> tags;  // Each whole {{ ... }} and {% ... %}.
  std::vector<std::string_view> strings;
  std::vector<std::string_view> numbers;
  std::vector<std::string_view> filters;  // Their names.
};

TemplateParts ScanTemplate(std::string_view text) {
  TemplateParts parts;
  size_t tag_begin = text.npos;
  char previous = ' ';  // The start of the last lexeme that was not a space.
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const std::string_view pair = text.substr(at, 2);
    end = at + 1;
    if (tag_begin == text.npos) {
      if (pair == "{{" || pair == "{%") tag_begin = at;
    } else if (pair == "}}" || pair == "%}") {
      parts.tags.push_back(text.substr(tag_begin, at + 2 - tag_begin));
      tag_begin = text.npos;
    } else if (text[at] == '\'' || text[at] == '"') {
      end = StringEnd(text, at);
      parts.strings.push_back(text.substr(at, end - at));
    } else if (absl::ascii_isalnum(text[at])) {
      while (end < text.size() && (absl::ascii_isalnum(text[end]) || text[end] == '_')) ++end;
      if (absl::ascii_isdigit(text[at])) parts.numbers.push_back(text.substr(at, end - at));
      if (previous == '|') parts.filters.push_back(text.substr(at, end - at));
    }
    if (text[at] != ' ') previous = text[at];
  }
  return parts;
}

}  // namespace

void DamageBytes(std::string& input, const std::string& donor, std::mt19937& random) {
  constexpr std::array kNumbers = {"0", "-1", "1e39", "2147483648", "18446744073709551615"};
  const size_t at = random() % (input.size() + 1);
  const size_t length = 1 + random() % 8;
  switch (random() % 6) {
    case 0:
      input.replace(at, 1, 1, static_cast<char>(random()));
      break;
    case 1:
      input.replace(at, length, length, random() % 2 == 0 ? '\0' : '\xff');
      break;
    case 2:
      input.erase(at, length);
      break;
    case 3:
      input.resize(at);
      break;
    case 4:
      input.insert(at, donor, random() % donor.size(), 4 * length);
      break;
    default:
      input.replace(std::min(input.find_first_of("0123456789", at), input.size()), 1,
                    kNumbers[random() % kNumbers.size()]);
  }
}

void EditJson(std::string& input, const std::string& donor, std::mt19937& random) {
  const std::vector<JsonMember> members = JsonMembers(input);
  if (members.empty()) {  // Plain text, which gets one more ASCII character.
    input += static_cast<char>(random() % 128);
    return;
  }
  std::vector<JsonMember> donors = JsonMembers(donor);
  donors.insert(donors.end(), members.begin(), members.end());
  const JsonMember member = PickFrom(members, random);
  const size_t begin = member.key.data() - input.data();
  const size_t end = member.value.data() + member.value.size() - input.data();
  const int kind = random() % 4;
  if (kind == 0) {
    const JsonMember added = PickFrom(donors, random);
    input.insert(begin, Cat(added.key, ":", added.value, ","));
  } else if (kind == 1 && input[end] == ',') {
    input.erase(begin, end + 1 - begin);
  } else {
    Replace(input, member.value, OtherValue(member, donors, random));
  }
}

void EditTemplate(std::string& input, const std::string& donor, std::mt19937& random) {
  // Text from the request in place of a literal tests that every operation keeps its origin.
  constexpr std::array kStrings = {"messages[1].content", "tools[0].function.name", "''", "'é東'"};
  constexpr std::array kNumbers = {"0", "1", "2", "7", "99", "(-1)"};
  const TemplateParts own = ScanTemplate(input);
  const TemplateParts donated = ScanTemplate(donor);
  const int kind = random() % 5;
  if (kind <= 1 && !own.strings.empty()) {
    Replace(input, PickFrom(own.strings, random), PickFrom(kStrings, random));
  } else if (kind == 2 && !own.numbers.empty()) {
    Replace(input, PickFrom(own.numbers, random), PickFrom(kNumbers, random));
  } else if (kind == 3 && !own.filters.empty() && !donated.filters.empty()) {
    Replace(input, PickFrom(own.filters, random), std::string(PickFrom(donated.filters, random)));
  } else if (!own.tags.empty() && !donated.tags.empty()) {
    input.insert(PickFrom(own.tags, random).data() - input.data(), PickFrom(donated.tags, random));
  }
}

void EditInPlace(std::string& input, const std::string&, std::mt19937& random) {
  char& byte = input[random() % input.size()];
  byte = static_cast<char>(byte ^ (1 << (random() % 3)));
}

}  // namespace reprise::fuzz
