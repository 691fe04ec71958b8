// Each pattern keeps to what the RFCs and the common validators all accept.
#include "engine/constraint/automata/formats.h"

#include <cmath>
#include <map>

#include "engine/base/status.h"

namespace reprise::constraint {
namespace {

// RFC 3339, without the year 0 and leap seconds.
std::string Date() {
  const std::string multiple_of_4 = "(0[48]|[2468][048]|[13579][26])";
  return Cat(R"((?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)",
             R"((0[13578]|1[02])-31)|(\d\d)", multiple_of_4, "|", multiple_of_4, "00)-02-29)");
}

std::string Time() {
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  return Cat(minute, R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])", minute, ")");
}

// RFC 3339, in which a duration skips no unit between two others.
std::string Duration() {
  const auto some_of = [](std::string_view units) {
    std::string pattern = R"((?=\d))";
    for (const char unit : units) pattern += Cat(R"((\d{1,6})", std::string(1, unit), ")?");
    return pattern;
  };
  const std::string time = "T" + some_of("HMS");
  return Cat(R"((?!.*(Y\d+D|H\d+S))P(\d{1,6}W|)", some_of("YMD"), "(", time, ")?|", time, ")");
}

std::string Ipv4() {
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  return Cat(byte, R"((\.)", byte, "){3}");
}

// RFC 3986: eight groups, or at most seven around "::". An IPv4 address may be the last two.
std::string Ipv6() {
  const std::string group = R"([\da-fA-F]{1,4})";
  const auto ending = [&](int groups) {
    if (groups < 2) return groups == 0 ? "" : group;
    return Cat("(", group, ":){", groups - 2, "}(", group, ":", group, "|", Ipv4(), ")");
  };
  std::string pattern = Cat("(", ending(8), "|::", ending(7));
  for (int after = 0; after < 7; ++after) {
    pattern += Cat("|(", group, "(:", group, "){0,", 6 - after, "})?::", ending(after));
  }
  return pattern + ")";
}

// RFC 3986. A relative reference has no scheme, and so no colon in its first segment. `letters` are
// the non-ASCII letters to allow, for an IRI.
std::string Uri(bool may_be_relative, std::string_view letters = "") {
  const auto character = [&](std::string_view more) {
    return Cat(R"(([\w.~!$&'()*+,;=)", letters, more, R"(-]|%[\da-fA-F]{2}))");
  };
  const std::string segments = Cat("(/", character(":@"), "*)*");
  const std::string authority =
      Cat("//(", character(":"), R"(*@)?(\[)", Ipv6(), R"(\]|)", character(""), R"(*)(:\d{1,5})?)");
  const std::string scheme = R"([a-zA-Z][a-zA-Z\d+.-]*:)";
  const std::string start = may_be_relative ? Cat("(", scheme, "|(?![^/?#]*:))") : scheme;
  return Cat(start, "(", authority, segments, "|/?(", character(":@"), "+", segments, R"()?)(\?)",
             character(":@/?"), "*)?(#", character(":@/?"), "*)?");
}

// Without labels such as "xn--", which would have to be valid Punycode.
std::string Hostname() {
  const std::string label = R"((?![^.]{2}--)[a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?)";
  return Cat(label, R"((\.)", label, ")*");
}

// With small Latin, Greek and Cyrillic letters, kana, Han and Hangul, in a name so short that its
// Punycode is within the limits too.
std::string InternationalHostname() {
  const std::string letter = R"([a-z\d\xDF-\xF6\xF8-\xFF\u03AC-\u03CE\u0430-\u045F)"
                             R"(\u3041-\u3096\u30A1-\u30FA\u4E00-\u9FA5\uAC00-\uD7A3])";
  const std::string label =
      Cat(R"((?![^.]{2}--))", letter, "((-|", letter, "){0,14}", letter, ")?");
  return Cat(Hostname(), "|", label, R"((\.)", label, "){0,3}");
}

std::string Email(std::string_view letters = "") {
  const std::string atom = Cat("[", letters, R"(\w!#$%&'*+/=?^`{|}~-]+)");
  const std::string word = Cat("[", letters, R"(a-zA-Z\d]+)");
  return Cat(atom, R"((\.)", atom, ")*@(", word, "(-+", word, R"()*\.)+[)", letters, "a-zA-Z]{2,}");
}

// RFC 6570.
std::string UriTemplate(std::string_view letters) {
  const std::string escape = R"(%[\da-fA-F]{2})";
  const std::string name = Cat(R"((\w|)", escape, ")+");
  const std::string variable = Cat(name, R"((\.)", name, R"()*(:[1-9]\d{0,3}|\*)?)");
  return Cat(R"(([\w!#$&(-;=?@\[\]~)", letters, "]|", escape, R"(|\{[+#./;?&]?)", variable, "(,",
             variable, R"()*\})*)");
}

// The `regex` format: patterns that both ECMA-262, with its u flag, and Python's `re` compile, with
// groups nested up to two deep. A class's range is of digits or of letters of one case, and a
// repetition count is below 1,000.
std::string RegularExpression() {
  const std::string escape =
      R"(\\([dDsSwWfnrtv$()*+./?\[\\\]^{|}]|x[\da-fA-F]{2}|u[\da-cA-C][\da-fA-F]{3}))";
  std::string member = Cat(R"([^\[\\\]-]|\\-|)", escape);
  for (const std::string_view run : {"09", "az", "AZ"}) {
    for (char first = run[0]; first < run[1]; ++first) {
      member += {'|', first, '-', '[', first, '-', run[1], ']'};
    }
  }
  const std::string set = Cat(R"(\[(\^|(?!\^))(-?()", member, R"()+-?|-)\])");
  std::string counts = R"((0|[1-9]\d{0,2}),?|\d,[1-9]\d{1,2}|[1-9]\d,[1-9]\d\d)";
  for (int digit = 0; digit <= 9; ++digit) {
    counts += Cat("|", digit, ",[", digit, "-9]");
    if (digit > 0 && digit < 9) counts += Cat("|", digit, R"(\d,[)", digit + 1, R"(-9]\d)");
  }
  const std::string times = Cat(R"((([*+?]|\{()", counts, R"()\})\??)?)");
  const std::string atom = Cat(R"([^$()*+?\[\\\]^{|}]|)", escape, "|", set);
  std::string pattern = Cat(R"(([$^|]|\\[bB]|()", atom, ")", times, ")*");
  for (int depth = 0; depth < 2; ++depth) {
    pattern = Cat(R"(([$^|]|\\[bB]|\(\?[=!])", pattern, R"(\)|()", atom, R"(|\((\?:)?)", pattern,
                  R"(\)))", times, ")*");
  }
  return pattern;
}

// The arguments are patterns for one digit each.
std::string Uuid(std::string_view version, std::string_view variant) {
  const std::string hex = R"([\da-fA-F])";
  return Cat(hex, "{8}-", hex, "{4}-", version, hex, "{3}-", variant, hex, "{3}-", hex, "{12}");
}

std::map<std::string, Format, std::less<>> AllFormats() {
  const std::string letters = R"(\u00C0-\u1FFF\u3040-\uD7A3)";
  const std::string pointer = "(/([^~]|~[01])*)?";
  const std::string scheme = R"(^[a-zA-Z][a-zA-Z\d+.-]*:)";
  const std::string date = R"(^\d{4}-\d\d-\d\d)";
  std::map<std::string, Format, std::less<>> formats = {
      {"date", {Date(), date + "$"}},
      {"time", {Time(), R"(^\d\d:\d\d:\d\d)"}},
      {"date-time", {Cat(Date(), "T", Time()), date + "."}},
      {"duration", {Duration(), "^[+-]?[pP]"}},
      {"email", {Email(), "@", {.max = 254}}},
      {"idn-email", {Email(letters), "@", {.max = 254}}},
      {"hostname", {Hostname(), R"(^[^ /:@]+$)", {.max = 253}}},
      {"idn-hostname", {InternationalHostname(), R"(^[^ /:@]+$)", {.max = 253}}},
      {"ipv4", {Ipv4(), R"(^\d+\.\d+\.\d+\.\d+$)"}},
      {"ipv6", {Ipv6(), R"(^[\da-fA-F]*:[\da-fA-F]*:)"}},
      {"uri", {Uri(/*may_be_relative=*/false), scheme}},
      {"uri-reference", {Uri(/*may_be_relative=*/true), "^[^ ]*$"}},
      {"iri", {Uri(/*may_be_relative=*/false, letters), scheme}},
      {"iri-reference", {Uri(/*may_be_relative=*/true, letters), "^[^ ]*$"}},
      {"uri-template", {UriTemplate(letters)}},
      {"uuid", {Uuid(R"([\da-fA-F])", R"([\da-fA-F])"), R"([\da-fA-F]{8}-[\da-fA-F]{4}-)"}},
      {"json-pointer", {pointer, "^(/|$)"}},
      {"relative-json-pointer", {Cat(R"((0|[1-9]\d*)(#|)", pointer, ")"), R"(^\d)"}},
      {"regex", {RegularExpression()}},
      // The remaining formats are Pydantic's, and other validators ignore them.
      {"base64", {R"(([a-zA-Z\d+/]{4})*([a-zA-Z\d+/]{2}==|[a-zA-Z\d+/]{3}=)?)"}},
      {"ipvanyaddress", {Cat(Ipv4(), "|", Ipv6())}},
  };
  for (int version = 1; version <= 8; ++version) {
    formats[Cat("uuid", version)] = {Uuid(Cat(version), "[89abAB]")};
  }
  return formats;
}

}  // namespace

std::optional<Format> FindStringFormat(std::string_view name) {
  static const auto formats = AllFormats();
  const auto found = formats.find(name);
  return found == formats.end() ? std::nullopt : std::optional(found->second);
}

std::optional<NumberRules> FindIntegerFormat(std::string_view name) {
  // No numeral is long enough to pass 2^128. Rust's usize is called "uint".
  if (name == "uint" || name == "uint128") return NumberRules{.min = 0};
  for (const int bits : {8, 16, 32, 64}) {
    const Number count = std::ldexp(Number{1}, bits);
    if (name == Cat("uint", bits)) return NumberRules{0, count - 1};
    if (name == Cat("int", bits)) return NumberRules{-count / 2, count / 2 - 1};
  }
  return std::nullopt;
}

}  // namespace reprise::constraint
