#include "engine/constraint/json_string.h"

#include <string_view>

#include "absl/strings/ascii.h"
#include "engine/base/utf8.h"

namespace reprise::constraint {
namespace {

constexpr CharRange kAllUnits = {0, 0xFFFF};
constexpr CharRange kHighSurrogates = {kFirstSurrogate, 0xDBFF};
constexpr CharRange kLowSurrogates = {0xDC00, kLastSurrogate};
constexpr std::string_view kEscapeLetters = R"("\/bfnrt)";
constexpr std::string_view kEscapedCharacters = "\"\\/\b\f\n\r\t";

int32_t HexValue(uint8_t digit) {
  return digit <= '9' ? digit - '0' : absl::ascii_tolower(digit) - 'a' + 10;
}

// The result is empty if its first > last.
CharRange Overlap(CharRange a, CharRange b) {
  return {std::max(a.first, b.first), std::min(a.last, b.last)};
}

int32_t FromSurrogates(int32_t high, int32_t low) {
  return 0x10000 + ((high - kHighSurrogates.first) << 10) + (low - kLowSurrogates.first);
}

// Narrows the cursor's range by its next digit, which has `bits` bits.
CharRange AddDigit(Cursor& cursor, int32_t digit, int bits) {
  const int shift = bits * --cursor.digits_left;
  const int32_t first = (cursor.first >> (shift + bits) << bits | digit) << shift;
  const CharRange range = Overlap({cursor.first, cursor.last}, {first, first + (1 << shift) - 1});
  cursor.first = range.first;
  cursor.last = range.last;
  return range;
}

const CharSet& AnyUnitByItself() {
  static const CharSet units = {{0, kFirstSurrogate - 1}, {kLastSurrogate + 1, kAllUnits.last}};
  return units;
}

// The \u escapes allowed in a restricted string, such as a declared name: only those that some JSON
// writer produces. With few other tokens allowed, a model would be tempted to write "\u0061" for
// "a".
const CharSet& UnitsThatWritersEscape() {
  static const CharSet units = {{0, 0x1F},
                                {'"', '"'},
                                {'&', '\''},
                                {'+', '+'},
                                {'/', '/'},
                                {'<', '<'},
                                {'>', '>'},
                                {'\\', '\\'},
                                {'`', '`'},
                                {0x7F, kFirstSurrogate - 1},
                                {kLastSurrogate + 1, kAllUnits.last}};
  return units;
}

bool HasEdgesForAllPlain(const Automaton& texts, Automaton::State state) {
  return std::ranges::all_of(PlainCharacters().ranges(), [&](CharRange range) {
    for (const Automaton::Edge& edge : texts.EdgesFrom(state, range.first)) {
      if (edge.first > range.first || range.first > range.last) break;
      range.first = edge.last + 1;
    }
    return range.first > range.last;
  });
}

bool NeverLeaves(const Automaton& texts, Automaton::State state) {
  return std::ranges::all_of(texts.edges(state),
                             [&](const Automaton::Edge& edge) { return edge.to == state; });
}

}  // namespace

const CharSet& PlainCharacters() {
  static const CharSet plain = ~CharSet(
      {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0x2028, 0x2029}, {kFirstSurrogate, kLastSurrogate}});
  return plain;
}

std::unique_ptr<JsonString> JsonString::Create(const Automaton& texts, CountRange length,
                                               Budget& budget) {
  if (texts.empty() || length.empty() || !budget.Spend(100 + texts.bytes() / 4)) return nullptr;
  std::unique_ptr<JsonString> string(new JsonString(texts, length, budget));
  if (!string->lengths_.CanFinish(Automaton::kStart, 0)) return nullptr;
  return string;
}

JsonString::JsonString(const Automaton& texts, CountRange length, Budget& budget)
    : Lexeme(Kind::kJson), texts_(texts), length_(length), lengths_(texts_, length, budget) {
  const auto rejects_some_plain = [&](Automaton::State state) {
    return !HasEdgesForAllPlain(texts_, state);
  };
  for (const int32_t distance : texts_.DistancesTo(rejects_some_plain)) {
    takes_all_plain_text_.push_back(distance == Automaton::kUnreachable);
  }
  escapable_ =
      takes_all_plain_text_[Automaton::kStart] ? &AnyUnitByItself() : &UnitsThatWritersEscape();
}

bool JsonString::Advance(Cursor& cursor, uint8_t byte) const {
  switch (cursor.phase) {
    case kOpeningQuote:
      cursor.phase = kCharacter;
      return byte == '"';
    case kCharacter:
      return BeginCharacter(cursor, byte);
    case kContinuation:
      return ContinueUtf8(cursor, byte);
    case kEscapeLetter:
      return ReadEscapeLetter(cursor, byte);
    case kHexDigit:
      return ReadHexDigit(cursor, byte);
    case kSecondBackslash:
      cursor.phase = kSecondU;
      return byte == '\\';
    case kSecondU:
      cursor.phase = kHexDigit;
      return byte == 'u';
    default:
      return false;
  }
}

std::optional<int32_t> JsonString::PlainCharactersLeft(const Cursor& cursor) const {
  if (cursor.phase != kCharacter || !takes_all_plain_text_[cursor.state]) return std::nullopt;
  if (length_.max != CountRange::kUnbounded && !NeverLeaves(texts_, cursor.state))
    return std::nullopt;
  return length_.max - cursor.length;
}

Cursor JsonString::Representative(const Cursor& cursor, int32_t bytes) const {
  Cursor representative = cursor;
  const bool is_far_from_max =
      length_.max - cursor.length > bytes + lengths_.max_distance_to_accept();
  if (is_far_from_max) representative.length = std::min(cursor.length, length_.min);
  return representative;
}

bool JsonString::BeginCharacter(Cursor& cursor, uint8_t byte) const {
  if (byte == '"') {
    const bool is_whole = texts_.accepts(cursor.state) && cursor.length >= length_.min;
    cursor = {.phase = kClosed};
    return is_whole;
  }
  if (byte == '\\') {
    cursor.phase = kEscapeLetter;
    return AllowsAnyUnit(cursor, kAllUnits);
  }
  return byte < 0x80 ? byte >= ' ' && TakeCharacter(cursor, byte) : BeginUtf8(cursor, byte);
}

bool JsonString::BeginUtf8(Cursor& cursor, uint8_t byte) const {
  if (byte < 0xC2 || byte > 0xF4) return false;
  // The code points that take two, three and four bytes. After 0xED, surrogates are excluded.
  constexpr CharRange kRanges[] = {{0x80, 0x7FF}, {0x800, 0xFFFF}, {0x10000, kLastCodePoint}};
  const int more = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
  const int32_t first = (byte & (0x3F >> more)) << (6 * more);
  const int32_t last = byte == 0xED ? kFirstSurrogate - 1 : first + (1 << (6 * more)) - 1;
  const CharRange range = Overlap(kRanges[more - 1], {first, last});
  cursor.first = range.first;
  cursor.last = range.last;
  cursor.digits_left = more;
  cursor.phase = kContinuation;
  return AllowsAny(cursor, range);
}

bool JsonString::ContinueUtf8(Cursor& cursor, uint8_t byte) const {
  if ((byte & 0xC0) != 0x80) return false;
  const CharRange range = AddDigit(cursor, byte & 0x3F, 6);
  if (range.first > range.last) return false;
  return cursor.digits_left > 0 ? AllowsAny(cursor, range) : TakeCharacter(cursor, range.first);
}

bool JsonString::ReadEscapeLetter(Cursor& cursor, uint8_t byte) const {
  if (byte == 'u') {
    cursor.last = kAllUnits.last;
    cursor.digits_left = 4;
    cursor.phase = kHexDigit;
    return true;  // Any character that has a short escape may be a \u escape too.
  }
  const size_t at = kEscapeLetters.find(byte);
  return at != std::string_view::npos && TakeCharacter(cursor, kEscapedCharacters[at]);
}

bool JsonString::ReadHexDigit(Cursor& cursor, uint8_t byte) const {
  if (!absl::ascii_isxdigit(byte)) return false;
  const CharRange units = AddDigit(cursor, HexValue(byte), 4);
  if (units.first > units.last || !AllowsAnyUnit(cursor, units)) return false;
  if (cursor.digits_left > 0) return true;
  const int32_t unit = units.first;
  if (cursor.high_surrogate != 0) {
    return TakeCharacter(cursor, FromSurrogates(cursor.high_surrogate, unit));
  }
  if (unit < kHighSurrogates.first || unit > kHighSurrogates.last) {
    return TakeCharacter(cursor, unit);
  }
  cursor.high_surrogate = unit;
  cursor.first = kLowSurrogates.first;
  cursor.last = kLowSurrogates.last;
  cursor.digits_left = 4;
  cursor.phase = kSecondBackslash;
  return true;
}

bool JsonString::TakeCharacter(Cursor& cursor, int32_t code_point) const {
  // With no maximum, there is no need to count past the minimum.
  const bool counts = length_.max != CountRange::kUnbounded || cursor.length < length_.min;
  cursor = {.state = texts_.Next(cursor.state, code_point),
            .length = cursor.length + counts,
            .phase = kCharacter};
  return cursor.state != Automaton::kDead && lengths_.CanFinish(cursor.state, cursor.length);
}

bool JsonString::AllowsAny(const Cursor& cursor, CharRange code_points) const {
  if (code_points.first > code_points.last) return false;
  for (const Automaton::Edge& edge : texts_.EdgesFrom(cursor.state, code_points.first)) {
    if (edge.first > code_points.last) break;
    if (lengths_.CanFinish(edge.to, cursor.length + 1)) return true;
  }
  return false;
}

template <typename Test>
bool JsonString::AnySpelledBy(const Cursor& cursor, CharRange units, const Test& test) const {
  if (const int32_t high = cursor.high_surrogate; high != 0) {
    return test({FromSurrogates(high, units.first), FromSurrogates(high, units.last)});
  }
  for (const CharRange range : escapable_->ranges()) {
    if (test(Overlap(range, units))) return true;
  }
  const CharRange high = Overlap(units, kHighSurrogates);
  return high.first <= high.last && test({FromSurrogates(high.first, kLowSurrogates.first),
                                          FromSurrogates(high.last, kLowSurrogates.last)});
}

bool JsonString::AllowsAnyUnit(const Cursor& cursor, CharRange units) const {
  return AnySpelledBy(cursor, units, [&](CharRange range) { return AllowsAny(cursor, range); });
}

bool JsonString::Decode(Cursor& cursor, uint8_t byte, std::string& text) const {
  Cursor before = cursor;
  if (!Advance(cursor, byte)) return false;
  if (before.phase == kOpeningQuote || before.phase == kContinuation ||
      (before.phase == kCharacter && byte != '"' && byte != '\\')) {
    text.push_back(byte);
  } else if (cursor.phase == kCharacter && before.phase == kEscapeLetter) {
    text.push_back(kEscapedCharacters[kEscapeLetters.find(byte)]);
  } else if (cursor.phase == kCharacter) {
    const int32_t unit = AddDigit(before, HexValue(byte), 4).first;
    text += ToUtf8(before.high_surrogate != 0 ? FromSurrogates(before.high_surrogate, unit) : unit);
  }
  return true;
}

bool JsonString::AnyNext(const Cursor& cursor, NextTest test) const {
  const auto any_in = [&](CharRange range) { return AnyNextIn(cursor, range, test); };
  switch (cursor.phase) {
    case kOpeningQuote:
      return test("\"", {.phase = kCharacter});
    case kCharacter: {
      Cursor closed = cursor;
      return any_in({0, kLastCodePoint}) || (BeginCharacter(closed, '"') && test("", closed));
    }
    case kContinuation:
      return any_in({cursor.first, cursor.last});
    case kEscapeLetter:
      return AnySpelledBy(cursor, kAllUnits, any_in);
    case kClosed:
      return false;
    default:
      return AnySpelledBy(cursor, {cursor.first, cursor.last}, any_in);
  }
}

bool JsonString::AnyNextIn(const Cursor& cursor, CharRange code_points, NextTest test) const {
  for (const Automaton::Edge& edge : texts_.EdgesFrom(cursor.state, code_points.first)) {
    if (edge.first > code_points.last) break;
    const CharRange range = Overlap(code_points, {edge.first, edge.last});
    Cursor after = cursor;
    if (range.first > range.last || !TakeCharacter(after, range.first)) continue;
    for (int32_t code_point = range.first; code_point <= range.last; ++code_point) {
      if (code_point >= kFirstSurrogate && code_point <= kLastSurrogate) continue;
      std::string decoded = ToUtf8(code_point);
      // The bytes of UTF-8 that have been read are in the text already.
      if (cursor.phase == kContinuation) decoded.erase(0, decoded.size() - cursor.digits_left);
      if (test(decoded, after)) return true;
    }
  }
  return false;
}

}  // namespace reprise::constraint
