#include "engine/constraint/automata/numerals.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/constraint/automata/regex.h"

namespace reprise::constraint {
namespace {

// Enough for whatever Python and JavaScript print.
constexpr size_t kWholeDigits = 21;
constexpr size_t kFractionDigits = 24;
// Few enough that a double exactly holds any multiple of an integer, or of a binary fraction down
// to 1/64.
constexpr int kMultipleWholeDigits = 14;
// Few enough, in all, that rounding to a double never turns a non-multiple into a multiple.
constexpr int kNonMultipleDigits = 15;

constexpr Number kInfinity = std::numeric_limits<Number>::infinity();

// The shortest text that reads back as `value`.
template <typename Float>
std::string Print(Float value, std::chars_format format) {
  std::array<char, 400> text;
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, format).ptr};
}

// A bound on magnitudes, in both notations.
struct Decimal {
  std::string plain;     // "1250", or "0.5"
  std::string mantissa;  // "1.25"
  int exponent = 0;      // 3
};

// The decimal nearest to `bound`, in the direction of `inward`, that is safe to compare numerals
// with.
Decimal SafeBound(Number bound, double inward, bool integers_only) {
  if (integers_only && bound < 0x1p64L) {
    const Number whole = inward > 0 ? std::ceil(bound) : std::floor(bound);
    return {.plain = Print(whole, std::chars_format::fixed)};
  }
  double value = std::min<Number>(bound, std::numeric_limits<double>::max());
  if (inward > 0 ? value < bound : value > bound) value = std::nextafter(value, inward);
  // Above 2^53, the shortest decimal may differ from its double by whole numbers.
  if (value > 0x1p53) value = std::nextafter(value, inward);
  const std::string scientific = Print(value, std::chars_format::scientific);
  const size_t e = scientific.find('e');
  return {Print(value, std::chars_format::fixed), scientific.substr(0, e),
          std::stoi(scientific.substr(e + 1))};
}

std::string AnyOf(const std::vector<std::string>& patterns) {
  return patterns.empty() ? "(?!)" : Cat("(", absl::StrJoin(patterns, "|"), ")");
}

// A pattern for the runs of digits whose first difference from `digits` is a larger digit, or if
// not `larger`, a smaller one. With `same_length`, the runs are as long as `digits`.
std::string Differing(const std::string& digits, bool larger, bool same_length) {
  std::vector<std::string> options;
  for (size_t i = 0; i < digits.size(); ++i) {
    const int digit = digits[i] - '0';
    if (digit == (larger ? 9 : 0)) continue;
    options.push_back(Cat(digits.substr(0, i), "[", larger ? digit + 1 : 0, "-",
                          larger ? 9 : digit - 1, R"(]\d)",
                          same_length ? Cat("{", digits.size() - i - 1, "}") : "*"));
  }
  return AnyOf(options);
}

// A pattern for the whole numbers above `digits`.
std::string WholeAbove(const std::string& digits) {
  return AnyOf({Cat(R"([1-9]\d{)", digits.size(), ",}"), Differing(digits, true, true)});
}

// A pattern for the numerals without an exponent that are above `plain`.
std::string PlainAbove(const std::string& plain, bool or_equal) {
  const std::string whole = plain.substr(0, plain.find('.'));
  if (whole.size() > kWholeDigits) return AnyOf({});
  const std::string all_fraction = plain.substr(std::min(whole.size() + 1, plain.size()));
  const std::string fraction = all_fraction.substr(0, kFractionDigits);
  std::vector<std::string> options = {
      WholeAbove(whole) + R"((\.\d+)?)",
      Cat(whole, R"(\.)", AnyOf({Differing(fraction, true, false), fraction + R"(0*[1-9]\d*)"}))};
  if (or_equal && fraction == all_fraction) {
    options.push_back(fraction.empty() ? whole + R"((\.0+)?)"
                                       : Cat(whole, R"(\.)", fraction, "0*"));
  }
  return AnyOf(options);
}

// Like PlainAbove, for numerals with an exponent and one digit from 1 to 9 before the point.
std::string ScientificAbove(const Decimal& bound, bool or_equal) {
  if (bound.plain == "0") return R"([\d.]+[eE].+)";
  const std::string digits = Cat(std::abs(bound.exponent));
  const std::string larger = bound.exponent >= 0 ? R"(\+?0*)" + WholeAbove(digits)
                                                 : Cat(R"((\+?\d+|-0*(\d{0,)", digits.size() - 1,
                                                       "}|", Differing(digits, false, true), "))");
  const char* sign = bound.exponent > 0 ? R"(\+?)" : bound.exponent < 0 ? "-" : "[+-]?";
  return AnyOf({R"([\d.]+[eE])" + larger,
                Cat(PlainAbove(bound.mantissa, or_equal), "[eE]", sign, "0*", digits)});
}

// The numerals, after `sign`, whose magnitudes are from `low` to `high`.
Automaton Magnitudes(std::string_view sign, Number low, Number high, bool integers_only,
                     Budget& budget) {
  if (low > high || low > std::numeric_limits<double>::max() / 1.5) return {};
  const std::string whole = Cat(R"((0|[1-9]\d{0,)", kWholeDigits - 1, "})");
  const std::string fraction = Cat(R"((\.\d{1,)", kFractionDigits, "})?");
  std::vector<std::string> syntax = {whole};
  if (!integers_only) {
    syntax = {whole + fraction,
              Cat("[1-9]", fraction, R"([eE](-\d{1,3}|\+?([0-2]?\d{1,2}|30[0-7])))")};
    if (low == 0 && high == kInfinity) syntax.push_back(whole + fraction + R"([eE][+-]?\d{1,2})");
  }
  const auto above = [&](const Decimal& bound, bool or_equal) {
    std::vector<std::string> options = {PlainAbove(bound.plain, or_equal)};
    if (!integers_only) options.push_back(ScientificAbove(bound, or_equal));
    return TextsMatching(Cat(sign, AnyOf(options)), budget);
  };
  Automaton numerals = TextsMatching(Cat(sign, AnyOf(syntax)), budget);
  if (low > 0) {
    numerals =
        Intersection(numerals, above(SafeBound(low, kInfinity, integers_only), true), budget);
  }
  if (high < kInfinity) {
    numerals = Difference(numerals, above(SafeBound(high, 0, integers_only), false), budget);
  }
  return numerals;
}

// The state of a test for divisibility after some leading digits: the fewest digits that must
// follow to make a multiple, and the part of the remainder that still matters after those. A round
// divisor such as 60000 has far fewer such states than remainders.
struct Remainder {
  int missing_digits = 0;
  int64_t value = 0;

  Remainder After(int digit, int64_t divisor) const {
    Remainder next = {.value = (10 * value + digit) % divisor};
    int64_t modulus = divisor;
    // The missing digits can add anything below `reach` to `shifted`.
    for (int64_t shifted = next.value, reach = 1;
         next.missing_digits < missing_digits - 1 || (shifted > 0 && shifted + reach <= divisor);
         ++next.missing_digits, reach *= 10) {
      shifted = 10 * shifted % divisor;
      modulus /= std::gcd(modulus, 10);
    }
    next.value %= modulus;
    return next;
  }

  bool operator==(const Remainder&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Remainder& remainder) {
    return H::combine(std::move(hash), remainder.missing_digits, remainder.value);
  }
};

// The shortest decimal of a magnitude: 12.5 has the digits "125", and one of them is a decimal.
struct FixedPoint {
  std::string digits;
  int decimals = 0;

  explicit FixedPoint(Number value)
      : digits(value == std::floor(value)
                   ? Print(std::abs(value), std::chars_format::fixed)
                   : Print<double>(std::abs(value), std::chars_format::fixed)) {
    const size_t point = digits.find('.');
    if (point == std::string::npos) return;
    digits.erase(point, 1);
    decimals = digits.size() - point;
  }

  // The value in units of its last decimal place.
  Number units() const { return std::strtold(digits.c_str(), nullptr); }
};

bool IsMultiple(Number value, Number divisor) {
  const FixedPoint dividend(value), unit(divisor);
  if (dividend.decimals > unit.decimals) return false;
  const int64_t units = unit.units();
  int64_t remainder = 0;
  for (const char digit : dividend.digits + std::string(unit.decimals - dividend.decimals, '0')) {
    remainder = (10 * remainder + (digit - '0')) % units;
  }
  return remainder == 0;
}

// Those of `numerals` that are multiples, and have no exponent. It counts in units of the divisor's
// last decimal place, after which only zeros may come.
Automaton Multiples(const Automaton& numerals, Number divisor, Budget& budget) {
  const FixedPoint unit(divisor);
  const int64_t units = unit.units();
  // A state of `numerals`, the remainder of the digits so far, how many more digits may come, and
  // whether the decimal point has been read.
  using Key = std::tuple<Automaton::State, Remainder, int, bool>;
  const auto visit = [&](const Key& key, const auto& edge) {
    auto [state, remainder, room, has_point] = key;
    const auto step = [&, from = state](int symbol, auto... rest) {
      const Automaton::State to = numerals.Next(from, symbol);
      if (to != Automaton::kDead) edge(symbol, symbol, {to, rest...});
    };
    step('-', remainder, room, has_point);
    if (unit.decimals > 0 || remainder == Remainder()) step('.', remainder, unit.decimals, true);
    if (has_point && room == 0 && remainder == Remainder()) step('0', remainder, room, true);
    for (int digit = 0; digit < 10 && room > 0; ++digit) {
      const Remainder next = remainder.After(digit, units);
      budget.Spend(2 * next.missing_digits);
      step('0' + digit, next, room - 1, has_point);
    }
    for (int i = 0; i < (has_point ? room : unit.decimals); ++i) {
      remainder = remainder.After(0, units);
    }
    return numerals.accepts(state) && remainder == Remainder();
  };
  return Automaton::Explore(Key(numerals.start(), {}, kMultipleWholeDigits, false), budget, visit);
}

// Those of `numerals` that are short, have no exponent, and are not multiples of `divisor`.
Automaton NonMultiples(const Automaton& numerals, Number divisor, Budget& budget) {
  const std::string pattern = Cat(R"(-?(?=.{1,)", kNonMultipleDigits + 1, R"(}$)\d{1,)",
                                  kMultipleWholeDigits, R"(}(\.\d+)?)");
  const Automaton short_ones = Intersection(numerals, TextsMatching(pattern, budget), budget);
  return Difference(short_ones, Multiples(short_ones, divisor, budget), budget);
}

Automaton EnumNumerals(const NumberRules& rules, bool integers_only, Budget& budget) {
  const auto is_whole = [](Number value) { return value == std::floor(value); };
  // If the enum has a fraction, trailing zeros are allowed. Otherwise a model that set out to write
  // "1.0" would be forced on to "1.5", and one that meant "0.50" to "0.505".
  const bool allows_zeros = !integers_only && !std::ranges::all_of(*rules.enum_values, is_whole);
  std::vector<std::u32string> numerals;
  for (const Number value : *rules.enum_values) {
    if (!budget.Spend(50 * (1 + rules.divisors.size() + rules.non_divisors.size()))) break;
    if (!rules.Allows(value) || (integers_only && !is_whole(value))) continue;
    const std::string shortest = is_whole(value) ? Print(value, std::chars_format::fixed)
                                                 : Print<double>(value, std::chars_format::fixed);
    numerals.push_back(Bytes(shortest));
    if (!is_whole(value) && std::abs(value) < 1e-4) {
      numerals.push_back(Bytes(Print<double>(value, std::chars_format::scientific)));
    }
    if (!allows_zeros || std::abs(value) > 0x1p53L) continue;
    for (const char* zeros : {"0", "00"}) {
      numerals.push_back(Bytes(Cat(shortest, is_whole(value) ? "." : "", zeros)));
    }
  }
  return OneOf(std::move(numerals), budget);
}

}  // namespace

bool NumberRules::Allows(Number value) const {
  const auto divides = [&](Number divisor) { return IsMultiple(value, divisor); };
  return min <= value && value <= max && (!enum_values || enum_values->contains(value)) &&
         std::ranges::all_of(divisors, divides) && std::ranges::none_of(non_divisors, divides);
}

bool IsSupportedDivisor(Number divisor) {
  if (divisor <= 0 || divisor > kMaxDivisorUnits) return false;
  const FixedPoint unit(divisor);
  return unit.decimals <= kMaxDivisorDecimals && unit.units() <= kMaxDivisorUnits;
}

Automaton Numerals(const NumberRules& rules, bool integers_only, Budget& budget) {
  if (rules.enum_values) return EnumNumerals(rules, integers_only, budget);
  const auto magnitudes = [&](std::string_view sign, Number low, Number high) {
    return Magnitudes(sign, low > 0 ? low : 0, high == 0 ? 0 : high, integers_only, budget);
  };
  Automaton numerals = magnitudes("", rules.min, rules.max);
  if (rules.min < 0) numerals = Union(numerals, magnitudes("-", -rules.max, -rules.min), budget);
  for (const Number divisor : rules.divisors) numerals = Multiples(numerals, divisor, budget);
  for (const Number divisor : rules.non_divisors) {
    numerals = NonMultiples(numerals, divisor, budget);
  }
  return numerals;
}

}  // namespace reprise::constraint
