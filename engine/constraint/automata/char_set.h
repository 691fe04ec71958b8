// Sets of code points, and the classes that regular expressions name.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

namespace reprise::constraint {

inline constexpr int32_t kLastCodePoint = 0x10FFFF;
inline constexpr int32_t kFirstSurrogate = 0xD800;
inline constexpr int32_t kLastSurrogate = 0xDFFF;

struct CharRange {
  int32_t first = 0;
  int32_t last = 0;
};

class CharSet {
 public:
  CharSet() = default;
  CharSet(std::initializer_list<CharRange> ranges) : CharSet(std::vector(ranges)) {}
  // The ranges may overlap, and come in any order.
  explicit CharSet(std::vector<CharRange> ranges);

  CharSet operator|(const CharSet& other) const;
  CharSet operator~() const;

  bool Contains(int32_t code_point) const;
  // Ascending, with gaps between them.
  const std::vector<CharRange>& ranges() const { return ranges_; }

 private:
  std::vector<CharRange> ranges_;
};

// JSON Schema's patterns are ECMA-262's, but many validators give them to Python's `re`, whose \d,
// \w, \s, `.` and `$` differ. A text matches surely if it does in both dialects, and possibly if it
// may in either. An answer must surely match a pattern that it has to meet, and must not possibly
// match one that it has to fail.
enum class Match { kSurely, kPossibly };

// For negation: a character is surely outside a set if it is not possibly in it.
constexpr Match Opposite(Match match) {
  return match == Match::kSurely ? Match::kPossibly : Match::kSurely;
}

// The classes \d, \w, \s and `.`.
CharSet Digits(Match match);
CharSet WordCharacters(Match match);
CharSet SpaceCharacters(Match match);
CharSet DotCharacters(Match match);
// `set`, and the characters that match one of it when case is ignored.
CharSet InEitherCase(const CharSet& set, Match match);
// A general category by its short name, such as L or Lu.
std::optional<CharSet> Category(std::string_view name, Match match);

}  // namespace reprise::constraint
