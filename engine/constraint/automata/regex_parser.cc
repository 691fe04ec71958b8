#include "engine/constraint/automata/regex_parser.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"

namespace reprise::constraint {
namespace {

using Kind = Regex::Kind;

constexpr int kMaxGroupDepth = 32;
constexpr int kMaxTimes = 100'000;
constexpr int kStepsPerBoundary = 50'000;  // \b copies all Unicode letters several times.
constexpr int kCasedCharacters = 3000;     // About how many characters have another case.

CharSet Only(int32_t code_point) { return {{code_point, code_point}}; }

std::optional<int32_t> SoleMember(const CharSet& set) {
  if (set.ranges().size() != 1 || set.ranges()[0].first != set.ranges()[0].last) return {};
  return set.ranges()[0].first;
}

Regex Character(CharSet set) { return {.kind = Kind::kCharacter, .characters = std::move(set)}; }

Regex Wrap(Kind kind, Regex part, CountRange times = {}) {
  Regex whole = {.kind = kind, .times = times};
  whole.parts.push_back(std::move(part));
  return whole;
}

// `$` is where no character follows. Python's also matches before a final line feed.
Regex End(Match match) {
  Regex end = Wrap(Kind::kNotAhead, Character(~CharSet()));
  if (match == Match::kSurely) return end;
  const Regex line_feed = Wrap(Kind::kRepeat, Character(Only('\n')), {0, 1});
  return Wrap(Kind::kAhead, {.parts = {line_feed, end}});
}

// \b if `is_boundary`, and otherwise \B.
Regex WordBoundary(bool is_boundary, Match match) {
  const auto side = [&](bool is_word, Kind has, Kind lacks) {
    return is_word ? Wrap(has, Character(WordCharacters(match)))
                   : Wrap(lacks, Character(WordCharacters(Opposite(match))));
  };
  Regex choice = {.kind = Kind::kChoice};
  for (const bool word_before : {true, false}) {
    choice.parts.push_back(
        {.parts = {side(word_before, Kind::kBehind, Kind::kNotBehind),
                   side(word_before != is_boundary, Kind::kAhead, Kind::kNotAhead)}});
  }
  if (is_boundary || match != Match::kSurely) return choice;
  // Before 3.14, Python finds no \B in an empty text.
  const Regex empty_text = {.parts = {{.kind = Kind::kStart}, End(match)}};
  return {.parts = {Wrap(Kind::kNotAhead, empty_text), std::move(choice)}};
}

// ^ or $ under the flag m: on that side there is no character, or one that ends a line. `lacks` is
// kNotBehind for ^, and kNotAhead for $.
Regex LineEdge(Kind lacks, Match match) {
  return Wrap(lacks, Character(DotCharacters(Opposite(match))));
}

bool LooksAround(const Regex& regex) {
  return regex.kind >= Kind::kAhead || std::ranges::any_of(regex.parts, LooksAround);
}

class Parser {
 public:
  Parser(std::string_view pattern, Budget& budget)
      : size_(pattern.size()), rest_(pattern), budget_(budget) {}

  absl::StatusOr<Regex> Whole(Match match) {
    ASSIGN_OR_RETURN(Regex regex, Choice(match, 0));
    if (!rest_.empty()) return Error("a ) closes no group");
    return regex;
  }

 private:
  // A flag lasts to the end of the group in which it is set.
  struct Flags {
    bool ignore_case = false;
    bool dot_is_any = false;
    bool multiline = false;
  };

  absl::StatusOr<Regex> Choice(Match match, int depth) {
    if (depth > kMaxGroupDepth) {
      return Error("groups are nested deeper than the limit of ", kMaxGroupDepth);
    }
    Regex choice = {.kind = Kind::kChoice};
    do {
      Regex& sequence = choice.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        ASSIGN_OR_RETURN(Regex atom, Atom(match, depth));
        ASSIGN_OR_RETURN(const std::optional<CountRange> times, Quantifier());
        sequence.parts.push_back(times ? Wrap(Kind::kRepeat, std::move(atom), *times)
                                       : std::move(atom));
      }
    } while (Take("|"));
    return choice;
  }

  absl::StatusOr<Regex> Atom(Match match, int depth) {
    if (Take("(")) return Group(match, depth + 1);
    if (flags_.multiline && Take("^")) return LineEdge(Kind::kNotBehind, match);
    if (flags_.multiline && Take("$")) return LineEdge(Kind::kNotAhead, match);
    if (Take("^") || Take("\\A")) return Regex{.kind = Kind::kStart};
    if (Take("$") || Take("\\Z")) return End(match);
    if (Take("\\z")) return End(Match::kSurely);
    if (rest_.starts_with("\\b") || rest_.starts_with("\\B")) return Boundary(match);
    if (Take(".")) return Character(flags_.dot_is_any ? ~CharSet() : DotCharacters(match));
    ASSIGN_OR_RETURN(const std::optional<CountRange> stray, Quantifier());
    if (stray) return Error("a quantifier has nothing to repeat");
    const bool is_class = Take("[");
    ASSIGN_OR_RETURN(CharSet set, is_class ? Class(match) : Member(match));
    return Character(!is_class && SoleMember(set) ? WithOtherCases(set, match) : std::move(set));
  }

  absl::StatusOr<Regex> Boundary(Match match) {
    const bool is_boundary = Take("\\b") || !Take("\\B");
    budget_.Spend(kStepsPerBoundary);
    RETURN_IF_ERROR(budget_.Check());
    return WordBoundary(is_boundary, match);
  }

  // Adds the other cases under the flag i. It is only for single characters and ranges, since a
  // class such as \w has both cases already.
  CharSet WithOtherCases(const CharSet& set, Match match) {
    if (!flags_.ignore_case) return set;
    const CharRange range = set.ranges()[0];
    budget_.Spend(10 * std::min(range.last - range.first + 1, kCasedCharacters));
    return InEitherCase(set, match);
  }

  absl::StatusOr<Regex> Group(Match match, int depth) {
    const Flags outer_flags = flags_;
    Kind kind = Kind::kSequence;
    if (Take("?=")) {
      kind = Kind::kAhead;
    } else if (Take("?!")) {
      kind = Kind::kNotAhead;
      match = Opposite(match);
    } else if (Take("?<=")) {
      kind = Kind::kBehind;
    } else if (Take("?<!")) {
      kind = Kind::kNotBehind;
      match = Opposite(match);
    } else if (Take("?<") || Take("?P<")) {
      if (!TakeThrough('>')) return Error("expected > after a group's name");
    } else if (Take("?")) {
      TakeFlags();
      if (Take(")")) return Regex();
      if (!Take(":")) return Error("of flags and special groups, only i, m and s are supported");
    }
    ASSIGN_OR_RETURN(Regex body, Choice(match, depth));
    if (!Take(")")) return Error("expected ) to close a group");
    if (kind >= Kind::kBehind && LooksAround(body)) {
      return Error("a lookbehind that holds $, \\b or another lookaround is not supported");
    }
    flags_ = outer_flags;
    return Wrap(kind, std::move(body));
  }

  void TakeFlags() {
    for (bool is_on = true;;) {
      if (Take("i")) {
        flags_.ignore_case = is_on;
      } else if (Take("s")) {
        flags_.dot_is_any = is_on;
      } else if (Take("m")) {
        flags_.multiline = is_on;
      } else if (is_on && Take("-")) {
        is_on = false;
      } else {
        return;
      }
    }
  }

  absl::StatusOr<std::optional<CountRange>> Quantifier() {
    CountRange times;
    if (Take("+")) {
      times.min = 1;
    } else if (Take("?")) {
      times.max = 1;
    } else if (rest_.size() > 1 && rest_[0] == '{' &&
               (absl::ascii_isdigit(rest_[1]) || rest_[1] == ',')) {
      ASSIGN_OR_RETURN(times, Braces());
    } else if (!Take("*")) {
      return std::nullopt;
    }
    Take("?");  // Laziness changes where a match ends, not whether there is one.
    return times;
  }

  absl::StatusOr<CountRange> Braces() {
    Take("{");
    const std::optional<int32_t> min = Number(rest_.size(), 10);
    const std::optional<int32_t> max = Take(",") ? Number(rest_.size(), 10) : min;
    if (!min || !Take("}") || *min > max.value_or(*min) || max.value_or(*min) > kMaxTimes) {
      return Error("expected {n}, {n,} or {n,m}, with n up to m and m up to ", kMaxTimes);
    }
    return CountRange{*min, max.value_or(CountRange::kUnbounded)};
  }

  absl::StatusOr<CharSet> Class(Match match) {
    const bool negated = Take("^");
    if (negated) match = Opposite(match);
    if (rest_.starts_with(']') || rest_.starts_with("[:")) {
      return Error("dialects disagree on a class that starts with ] or [:, so escape it");
    }
    std::vector<CharRange> ranges;
    while (!Take("]")) {
      if (rest_.empty()) return Error("expected ] to close a class");
      ASSIGN_OR_RETURN(const CharSet item, ClassItem(match));
      ranges.insert(ranges.end(), item.ranges().begin(), item.ranges().end());
    }
    const CharSet set(std::move(ranges));
    return negated ? ~set : set;
  }

  absl::StatusOr<CharSet> ClassItem(Match match) {
    const auto member = [&] { return Take("\\b") ? Only('\b') : Member(match); };
    ASSIGN_OR_RETURN(const CharSet from, member());
    const auto alone = [&](const CharSet& set) {
      return SoleMember(set) ? WithOtherCases(set, match) : set;
    };
    if (rest_.size() < 2 || rest_[1] == ']' || !Take("-")) return alone(from);
    ASSIGN_OR_RETURN(const CharSet to, member());
    const std::optional<int32_t> first = SoleMember(from);
    const std::optional<int32_t> last = SoleMember(to);
    if (!first || !last) return alone(from) | Only('-') | alone(to);
    if (*first > *last) return Error("a range is out of order");
    return WithOtherCases({{*first, *last}}, match);
  }

  // A character or an escape.
  absl::StatusOr<CharSet> Member(Match match) {
    ASSIGN_OR_RETURN(CharSet set, Take("\\") ? Escape(match) : Only(TakeCharacter()));
    budget_.Spend(20 * set.ranges().size());
    RETURN_IF_ERROR(budget_.Check());
    return set;
  }

  absl::StatusOr<CharSet> Escape(Match match) {
    if (rest_.empty()) return Error("expected a character after \\");
    if (!absl::ascii_isalnum(rest_[0])) return Only(TakeCharacter());
    const char letter = TakeCharacter();
    if (const size_t at = std::string_view("tnvfr").find(letter); at != std::string_view::npos) {
      return Only('\t' + at);
    }
    if (letter == '0' && (rest_.empty() || !absl::ascii_isdigit(rest_[0]))) return Only(0);
    if (letter == 'x' || letter == 'u') return Hexadecimal(letter == 'x' ? 2 : 4);
    const bool negated = absl::ascii_isupper(letter);
    ASSIGN_OR_RETURN(const CharSet set, NamedClass(letter, negated ? Opposite(match) : match));
    return negated ? ~set : set;
  }

  absl::StatusOr<CharSet> NamedClass(char letter, Match match) {
    switch (absl::ascii_tolower(letter)) {
      case 'd':
        return Digits(match);
      case 'w':
        return WordCharacters(match);
      case 's':
        return SpaceCharacters(match);
      case 'p': {
        const std::string_view name = Take("{") ? TakeThrough('}').value_or("") : "";
        if (flags_.ignore_case && name != "L") {
          return Error("dialects disagree on \\p{", Excerpt(name), "} when case is ignored");
        }
        if (std::optional<CharSet> set = Category(name, match)) return *std::move(set);
        return Error("\\p{", Excerpt(name), "} is not supported, only categories such as \\p{Lu}");
      }
      default:
        return Error("\\", std::string(1, letter), " is not supported");
    }
  }

  absl::StatusOr<CharSet> Hexadecimal(size_t digits) {
    const size_t before = rest_.size();
    const std::optional<int32_t> value = Number(digits, 16);
    if (before - rest_.size() != digits) return Error("expected ", digits, " hexadecimal digits");
    if (*value >= kFirstSurrogate && *value <= kLastSurrogate) {
      return Error("a surrogate is not supported; write the character itself");
    }
    return Only(*value);
  }

  std::optional<int32_t> Number(size_t most_digits, int base) {
    const std::string_view text = rest_.substr(0, most_digits);
    int32_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
    if (error != std::errc() || text[0] == '-') return std::nullopt;
    rest_.remove_prefix(end - text.data());
    return value;
  }

  bool Take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  int32_t TakeCharacter() {
    const std::string_view character = FirstCharacter(rest_);
    rest_.remove_prefix(character.size());
    return CodePoint(character);
  }

  // Returns what comes before `end`.
  std::optional<std::string_view> TakeThrough(char end) {
    const std::string_view before = rest_.substr(0, rest_.find(end));
    if (before.size() == rest_.size()) return std::nullopt;
    rest_.remove_prefix(before.size() + 1);
    return before;
  }

  template <typename... Pieces>
  absl::Status Error(const Pieces&... pieces) const {
    return InvalidArgument("after ", size_ - rest_.size(), " bytes, ", pieces...);
  }

  size_t size_;
  std::string_view rest_;
  Budget& budget_;
  Flags flags_;
};

}  // namespace

absl::StatusOr<Regex> ParseRegex(std::string_view pattern, Match match, Budget& budget) {
  return Parser(pattern, budget).Whole(match);
}

}  // namespace reprise::constraint
