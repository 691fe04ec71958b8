#include "engine/chat/jinja/interpolation.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "engine/base/utf8.h"
#include "engine/chat/jinja/format.h"
#include "engine/chat/jinja/operators.h"
#include "engine/chat/jinja/strings.h"

namespace reprise::jinja {
namespace {

constexpr int kMaxFloatPrecision = 100;

// A format specification, such as the ">8.2f" of "{:>8.2f}".
struct Spec {
  MarkedText fill{" "};
  std::optional<Alignment> alignment;
  char sign = '-';
  bool zeros = false;  // Pad with zeros between the sign and the digits.
  int64_t width = 0;
  char grouping = '\0';
  std::optional<int64_t> precision;
  char type = '\0';
};

// Reads a format from left to right.
class Scanner {
 public:
  explicit Scanner(const MarkedText& text) : text_(text) {}

  std::string_view rest() const { return text_.view().substr(at_); }
  MarkedText Skip(size_t bytes) {
    at_ += bytes;
    return text_.Slice(at_ - bytes, at_);
  }
  // Consumes the text up to the first of the characters `ends`, or all of it.
  MarkedText Until(std::string_view ends) {
    return Skip(std::min(rest().find_first_of(ends), rest().size()));
  }
  // Consumes and returns the next character if it is one of `options`. Otherwise returns 0.
  char Take(std::string_view options) {
    if (rest().empty() || options.find(rest().front()) == std::string_view::npos) return '\0';
    return text_.view()[at_++];
  }
  // Consumes a decimal number, which is 0 if there are no digits. A huge number is clamped to a
  // value that still exceeds every limit.
  int64_t Number() {
    int64_t number = 0;
    while (const char digit = Take("0123456789")) {
      number = std::min<int64_t>(10 * number + (digit - '0'), 2 * kMaxCost);
    }
    return number;
  }

 private:
  const MarkedText& text_;
  size_t at_ = 0;
};

absl::Status Unsupported(std::string_view part) {
  return TemplateError("unsupported format at `", Excerpt(part, 20), "`");
}

// The digits of a number, without its sign.
absl::StatusOr<std::string> Digits(const Value& value, const Spec& spec) {
  if (value.IsInteger() && (spec.type == '\0' || std::string_view("dboxX").find(spec.type) < 5)) {
    const int64_t integer = *value.Integer();
    int base = spec.type == 'b' ? 2 : 10;
    if (spec.type == 'o') base = 8;
    if (spec.type == 'x' || spec.type == 'X') base = 16;
    std::array<char, 65> digits;
    char* end = std::to_chars(digits.begin(), digits.end(), integer, base).ptr;
    std::string text(digits.data() + (integer < 0 ? 1 : 0), end);
    if (spec.type == 'X') absl::AsciiStrToUpper(&text);
    return text;
  }
  const double size = std::abs(*value.Number());
  if (spec.precision > kMaxFloatPrecision) {
    return TemplateError("a precision of more than ", kMaxFloatPrecision);
  }
  const int precision = spec.precision.value_or(6);
  if (spec.type == 'f') return absl::StrFormat("%.*f", precision, size);
  if (spec.type == 'e') return absl::StrFormat("%.*e", precision, size);
  if (spec.type == 'g') return absl::StrFormat("%.*g", precision, size);
  if (spec.type == '%') return absl::StrFormat("%.*f%%", precision, size * 100);
  if (spec.type == '\0' && !spec.precision) return std::string(ToText(Value(size))->view());
  return TemplateError("unsupported format for ", value.TypeName());
}

absl::StatusOr<MarkedText> WriteNumber(const Value& value, const Spec& spec) {
  ASSIGN_OR_RETURN(std::string digits, Digits(value, spec));
  if (spec.grouping != '\0') {
    if (spec.zeros) return TemplateError("unsupported format with both zeros and groups");
    for (size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size()); at > 3;) {
      at -= 3;
      digits.insert(at, 1, spec.grouping);
    }
  }
  MarkedText text;
  if (std::signbit(*value.Number())) {
    text.Append("-");
  } else if (spec.sign != '-') {
    text.Append(std::string(1, spec.sign));
  }
  const int64_t width = spec.zeros && !spec.alignment ? spec.width - text.size() : 0;
  ASSIGN_OR_RETURN(const MarkedText padded,
                   Pad(MarkedText(digits), width, Alignment::kRight, MarkedText("0")));
  text.Append(padded);
  return Pad(text, spec.width, spec.alignment.value_or(Alignment::kRight), spec.fill);
}

absl::Status Write(const Value& value, const Spec& spec, Budget& budget, MarkedText& out) {
  absl::StatusOr<MarkedText> text;
  if (value.IsNumber() && spec.type != 's') {
    text = WriteNumber(value, spec);
  } else if (spec.type != '\0' && spec.type != 's') {
    return TemplateError("expected a number to format, found ", value.TypeName());
  } else {
    ASSIGN_OR_RETURN(MarkedText whole, ToText(value));
    if (spec.precision && *spec.precision < CountCharacters(whole.view())) {
      whole = SliceCharacters(whole, 0, *spec.precision, 1);
    }
    text = Pad(whole, spec.width, spec.alignment.value_or(Alignment::kLeft), spec.fill);
  }
  RETURN_IF_ERROR(text.status());
  RETURN_IF_ERROR(budget.Spend(value.cost() + text->size()));
  out.Append(*text);
  return out.size() > kMaxCost ? TooLarge() : absl::OkStatus();
}

// Parses what follows the colon in a str.format field.
absl::StatusOr<Spec> ReadSpec(const MarkedText& text) {
  Scanner in(text);
  Spec spec;
  const size_t first = text.size() == 0 ? 0 : FirstCharacter(text.view()).size();
  const bool has_fill = text.view().find_first_of("<>^", first) == first;
  if (has_fill) spec.fill = in.Skip(first);
  if (const char arrow = in.Take("<>^")) {
    spec.alignment = arrow == '<' ? Alignment::kLeft : Alignment::kRight;
    if (arrow == '^') spec.alignment = Alignment::kCenter;
  }
  if (const char sign = in.Take("+- ")) spec.sign = sign;
  spec.zeros = in.Take("0") != '\0';
  if (spec.zeros && !has_fill) spec.fill = MarkedText("0");
  spec.width = in.Number();
  spec.grouping = in.Take(",_");
  if (in.Take(".") != '\0') spec.precision = in.Number();
  spec.type = in.Take(spec.grouping != '\0' ? "dfeg%" : "sdboxXfeg%");
  if (!in.rest().empty()) return Unsupported(in.rest());
  return spec;
}

// A key that is a number is an index.
Value KeyOf(const MarkedText& name) {
  int64_t index = 0;
  return absl::SimpleAtoi(std::string(name.view()), &index) ? Value(index) : Value(name);
}

// Reads a field's name, such as `0`, `tool.name` or `calls[1]`, and returns its value. `next` is
// the index of the argument for the next unnamed field.
Result ReadField(Scanner& in, const Arguments& arguments, int64_t& next, Budget& budget) {
  const MarkedText name = in.Until(".[!:}");
  const Value key = name.size() == 0 ? Value(next++) : KeyOf(name);
  RETURN_IF_ERROR(budget.Spend(arguments.size() * kStepCost));
  int64_t position = 0;
  const auto argument = std::ranges::find_if(arguments, [&](const auto& each) {
    return each.first.empty() ? key == Value(position++) : each.first == name.view();
  });
  if (argument == arguments.end()) return TemplateError("no argument for a field of the format");
  Value value = argument->second;
  while (const char step = in.Take(".[")) {
    RETURN_IF_ERROR(budget.Spend(value.cost()));
    value = GetItem(value, KeyOf(in.Until(step == '[' ? "]" : ".[!:}")));
    if (step == '[') in.Take("]");
  }
  return value;
}

// `conversion` is r for repr() and s for str().
Result Convert(const Value& value, char conversion, Budget& budget) {
  RETURN_IF_ERROR(budget.Spend(value.cost()));
  ASSIGN_OR_RETURN(MarkedText text, conversion == 'r' ? ToRepr(value) : ToText(value));
  return Value(std::move(text));
}

// Parses what follows a percent sign and its optional (key).
absl::StatusOr<Spec> ReadPercentSpec(Scanner& in) {
  Spec spec;
  while (const char flag = in.Take("-+ 0")) {
    if (flag == '-') spec.alignment = Alignment::kLeft;
    if (flag == '0') spec.zeros = true;
    if (flag == '+' || (flag == ' ' && spec.sign != '+')) spec.sign = flag;
  }
  spec.width = in.Number();
  if (in.Take(".") != '\0') spec.precision = in.Number();
  spec.type = in.Take(spec.precision ? "srfeg" : "srdioxXfeg");
  if (spec.type == '\0') return Unsupported(in.rest());
  if (spec.type == 'i') spec.type = 'd';
  return spec;
}

absl::Status WritePercent(Value value, Spec spec, Budget& budget, MarkedText& out) {
  if (spec.type == 's' || spec.type == 'r') {
    ASSIGN_OR_RETURN(value, Convert(value, std::exchange(spec.type, 's'), budget));
    spec.alignment = spec.alignment.value_or(Alignment::kRight);
  } else if (spec.type == 'd' && value.Is<double>()) {
    value = Value(std::trunc(*value.As<double>()) + 0.0);  // The sum drops the sign of a zero.
    spec.type = 'f';
    spec.precision = 0;
  }
  return Write(value, spec, budget, out);
}

}  // namespace

Result InterpolateBraces(const MarkedText& format, const Arguments& arguments, Budget& budget) {
  Scanner in(format);
  MarkedText out;
  int64_t next = 0;
  for (out.Append(in.Until("{}")); !in.rest().empty(); out.Append(in.Until("{}"))) {
    if (in.rest().starts_with("{{") || in.rest().starts_with("}}")) {
      out.Append(in.Skip(2), 1);
      continue;
    }
    if (in.Take("{") == '\0') return TemplateError("a single `}` in the format");
    ASSIGN_OR_RETURN(Value value, ReadField(in, arguments, next, budget));
    if (in.Take("!") != '\0') {
      const char conversion = in.Take("rs");
      if (conversion == '\0') return Unsupported(in.rest());
      ASSIGN_OR_RETURN(value, Convert(value, conversion, budget));
    }
    const MarkedText spec_text = in.Take(":") != '\0' ? in.Until("}") : MarkedText();
    ASSIGN_OR_RETURN(Spec spec, ReadSpec(spec_text));
    if (spec_text.size() == 0) spec.type = 's';
    if (in.Take("}") == '\0') return Unsupported(in.rest());
    RETURN_IF_ERROR(Write(value, spec, budget, out));
  }
  return Value(std::move(out));
}

Result InterpolatePercents(const MarkedText& format, const Value& values, Budget& budget) {
  const List positional = values.IsTuple() ? *values.As<List>() : List{values};
  Scanner in(format);
  MarkedText out;
  size_t next = 0;
  for (out.Append(in.Until("%")); in.Take("%") != '\0'; out.Append(in.Until("%"))) {
    if (in.rest().starts_with('%')) {
      out.Append(in.Skip(1));
      continue;
    }
    Value value;
    if (in.Take("(") != '\0') {
      RETURN_IF_ERROR(budget.Spend(values.cost()));
      value = GetItem(values, Value(in.Until(")")));
      if (in.Take(")") == '\0' || value.Is<Undefined>()) {
        return TemplateError("no value for a key of the format");
      }
    } else if (next < positional.size()) {
      value = positional[next++];
    } else {
      return TemplateError("too few values for the format");
    }
    ASSIGN_OR_RETURN(const Spec spec, ReadPercentSpec(in));
    RETURN_IF_ERROR(WritePercent(value, spec, budget, out));
  }
  if (next < positional.size() && !values.Is<Dict>()) {
    return TemplateError("too many values for the format");
  }
  return Value(std::move(out));
}

}  // namespace reprise::jinja
