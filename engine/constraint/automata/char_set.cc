#include "engine/constraint/automata/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <string>

namespace reprise::constraint {
namespace {

// The general categories by name ("Lu"), and their unions by first letter ("L").
std::map<std::string, CharSet, std::less<>> ReadCategories() {
  std::map<std::string, std::vector<CharRange>> ranges;
  for (int32_t first = 0, end = 0; first <= kLastCodePoint; first = end) {
    const utf8proc_category_t category = utf8proc_category(first);
    while (end <= kLastCodePoint && utf8proc_category(end) == category) ++end;
    const std::string name = utf8proc_category_string(first);
    for (const std::string& key : {name, name.substr(0, 1)})
      ranges[key].push_back({first, end - 1});
  }
  std::map<std::string, CharSet, std::less<>> sets;
  for (const auto& [name, list] : ranges) sets[name] = CharSet(list);
  return sets;
}

// Maps each cased character to all the characters that some dialect takes for the same letter.
std::map<int32_t, std::vector<int32_t>> ReadCaseVariants() {
  std::map<int32_t, std::vector<int32_t>> by_lower_case;
  for (int32_t character = 0; character <= kLastCodePoint; ++character) {
    const int32_t lower = utf8proc_tolower(utf8proc_toupper(character));
    if (lower != character) by_lower_case[lower].push_back(character);
  }
  std::map<int32_t, std::vector<int32_t>> variants;
  for (auto& [lower, letters] : by_lower_case) {
    letters.push_back(lower);
    for (const int32_t letter : letters) variants[letter] = letters;
  }
  return variants;
}

// True for "k" and "K", but not for "k" and the Kelvin sign, on which dialects disagree.
bool AreCasesOfEachOther(int32_t a, int32_t b) {
  return (utf8proc_toupper(a) == b && utf8proc_tolower(b) == a) ||
         (utf8proc_toupper(b) == a && utf8proc_tolower(a) == b);
}

}  // namespace

CharSet::CharSet(std::vector<CharRange> ranges) {
  std::ranges::sort(ranges, {}, &CharRange::first);
  for (const CharRange& range : ranges) {
    if (ranges_.empty() || range.first > ranges_.back().last + 1) ranges_.push_back(range);
    ranges_.back().last = std::max(ranges_.back().last, range.last);
  }
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<CharRange> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

CharSet CharSet::operator~() const {
  CharSet gaps;
  int32_t next = 0;
  for (const CharRange& range : ranges_) {
    if (range.first > next) gaps.ranges_.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCodePoint) gaps.ranges_.push_back({next, kLastCodePoint});
  return gaps;
}

bool CharSet::Contains(int32_t code_point) const {
  const auto range = std::ranges::lower_bound(ranges_, code_point, {}, &CharRange::last);
  return range != ranges_.end() && range->first <= code_point;
}

CharSet Digits(Match match) {
  return match == Match::kSurely ? CharSet({{'0', '9'}}) : *Category("Nd", match);
}

CharSet WordCharacters(Match match) {
  const CharSet ascii = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return match == Match::kSurely ? ascii : ascii | *Category("L", match) | *Category("N", match);
}

CharSet SpaceCharacters(Match match) {
  CharSet both = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
                  {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
                  {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
  if (match == Match::kSurely) return both;
  return both | CharSet({{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}});
}

CharSet DotCharacters(Match match) {
  return match == Match::kSurely ? ~CharSet({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})
                                 : ~CharSet({{'\n', '\n'}});
}

CharSet InEitherCase(const CharSet& set, Match match) {
  static const auto variants = ReadCaseVariants();
  std::vector<CharRange> ranges = set.ranges();
  for (const CharRange& range : set.ranges()) {
    const auto end = variants.upper_bound(range.last);
    for (auto letter = variants.lower_bound(range.first); letter != end; ++letter) {
      for (const int32_t other : letter->second) {
        if (range.first <= other && other <= range.last) continue;
        if (match == Match::kPossibly || AreCasesOfEachOther(letter->first, other)) {
          ranges.push_back({other, other});
        }
      }
    }
  }
  return CharSet(std::move(ranges));
}

std::optional<CharSet> Category(std::string_view name, Match match) {
  static const auto categories = ReadCategories();
  const auto found = categories.find(name);
  if (found == categories.end()) return std::nullopt;
  // A later Unicode may put in any category what this one leaves unassigned.
  const CharSet& unassigned = categories.at("Cn");
  return match == Match::kSurely ? ~(~found->second | unassigned) : found->second | unassigned;
}

}  // namespace reprise::constraint
