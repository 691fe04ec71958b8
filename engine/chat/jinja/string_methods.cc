// Python's methods of strings, as in `text.strip()`.
#include <utf8proc.h>

#include <algorithm>
#include <functional>

#include "engine/base/utf8.h"
#include "engine/chat/jinja/builtin.h"
#include "engine/chat/jinja/interpolation.h"
#include "engine/chat/jinja/operators.h"
#include "engine/chat/jinja/strings.h"

namespace reprise::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

const MarkedText& Self(const Call& call) { return *call[0].As<MarkedText>(); }

absl::StatusOr<const MarkedText*> TextOrNull(const Value& value) {
  if (value.IsAbsent()) return nullptr;
  return value.Text();
}

Value Reversed(const Value& sequence) { return *GetSlice(sequence, {}, {}, Value(int64_t{-1})); }

// As Find, but for the last occurrence.
size_t FindLast(std::string_view text, std::string_view part) {
  const size_t at =
      Find(std::string(text.rbegin(), text.rend()), std::string(part.rbegin(), part.rend()));
  return at == kNowhere ? at : text.size() - part.size() - at;
}

// The slice of the string that the arguments `start` and `end`, call[2] and call[3], select.
Result Window(const Call& call) {
  if (call[2].IsAbsent() && call[3].IsAbsent()) return call[0];
  return GetSlice(call[0], call[2], call[3], {});
}

template <Ends kEnds>
Result StripMethod(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* characters, TextOrNull(call[1]));
  return Value(Strip(Self(call), characters, kEnds));
}

template <Case kCase>
Result CaseMethod(const Call& call) {
  return Value(ChangeCase(Self(call), kCase));
}

Result SplitMethod(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* separator, TextOrNull(call[1]));
  ASSIGN_OR_RETURN(const int64_t max_cuts, call.IntegerOr(2, -1));
  ASSIGN_OR_RETURN(List parts, Split(Self(call), separator, max_cuts));
  return Value(std::move(parts));
}

Result SplitFromRight(const Call& call) {
  const Value separator = call[1].Is<MarkedText>() ? Reversed(call[1]) : call[1];
  ASSIGN_OR_RETURN(const Value mirrored,
                   SplitMethod({{Reversed(call[0]), separator, call[2]}, call.budget}));
  List parts;
  for (const Value& part : *mirrored.As<List>()) parts.push_back(Reversed(part));
  std::ranges::reverse(parts);
  return Value(std::move(parts));
}

Result SplitLinesMethod(const Call& call) {
  ASSIGN_OR_RETURN(List lines, SplitLines(Self(call), call[1].IsTrue()));
  return Value(std::move(lines));
}

template <Ends kFrom>
Result Partition(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* separator, call[1].Text());
  const MarkedText& text = Self(call);
  size_t begin = kFrom == Ends::kLeft ? Find(text.view(), separator->view())
                                      : FindLast(text.view(), separator->view());
  size_t end = begin + separator->size();
  if (begin == kNowhere) begin = end = kFrom == Ends::kLeft ? text.size() : 0;
  return Value::Tuple({Value(text.Slice(0, begin)), Value(text.Slice(begin, end)),
                       Value(text.Slice(end, text.size()))});
}

Result JoinMethod(const Call& call) {
  ASSIGN_OR_RETURN(const List parts, Elements(call[1]));
  ASSIGN_OR_RETURN(MarkedText joined, Join(parts, Self(call)));
  return Value(std::move(joined));
}

Result Replace(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* old, call[1].Text());
  ASSIGN_OR_RETURN(const MarkedText* replacement, call[2].Text());
  ASSIGN_OR_RETURN(const int64_t count, call.IntegerOr(3, -1));
  ASSIGN_OR_RETURN(const List parts, Split(Self(call), old, count));
  RETURN_IF_ERROR(call.budget.Spend(parts.size() * kStepCost));
  ASSIGN_OR_RETURN(MarkedText joined, Join(parts, *replacement));
  return Value(std::move(joined));
}

// startswith and endswith. The argument is a string, or a tuple of strings of which any may match.
template <Ends kEnd>
Result HasAtEnd(const Call& call) {
  ASSIGN_OR_RETURN(const Value window, Window(call));
  const std::string_view text = window.As<MarkedText>()->view();
  for (const Value& option : call[1].Is<List>() ? *call[1].As<List>() : List{call[1]}) {
    ASSIGN_OR_RETURN(const MarkedText* part, option.Text());
    if (kEnd == Ends::kLeft ? text.starts_with(part->view()) : text.ends_with(part->view())) {
      return Value(true);
    }
  }
  return Value(false);
}

template <Ends kEnd>
Result RemoveAtEnd(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* part, call[1].Text());
  const MarkedText& text = Self(call);
  if (kEnd == Ends::kLeft && text.view().starts_with(part->view())) {
    return Value(text.Slice(part->size(), text.size()));
  }
  if (kEnd == Ends::kRight && text.view().ends_with(part->view())) {
    return Value(text.Slice(0, text.size() - part->size()));
  }
  return call[0];
}

template <Ends kFrom, bool kMustFind>
Result FindMethod(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* part, call[1].Text());
  ASSIGN_OR_RETURN(const Value window, Window(call));
  const std::string_view text = window.As<MarkedText>()->view();
  const size_t at = kFrom == Ends::kLeft ? Find(text, part->view()) : FindLast(text, part->view());
  if (at == kNowhere && kMustFind) return TemplateError("the string does not hold it");
  if (at == kNowhere) return Value(int64_t{-1});
  const int64_t length = CountCharacters(Self(call).view());
  const int64_t start = *call.IntegerOr(2, 0);
  return Value(std::clamp<int64_t>(start < 0 ? start + length : start, 0, length) +
               CountCharacters(text.substr(0, at)));
}

Result Count(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* part, call[1].Text());
  ASSIGN_OR_RETURN(const Value window, Window(call));
  const std::string_view text = window.As<MarkedText>()->view();
  if (part->size() == 0) return Value(CountCharacters(text) + 1);
  int64_t count = 0;
  for (size_t at = 0; (at = Find(text, part->view(), at)) != kNowhere; at += part->size()) ++count;
  return Value(count);
}

template <Alignment kAlignment>
Result PadMethod(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t width, call[1].Integer());
  const Value fill_value = call[2].IsAbsent() ? Value(" ") : call[2];
  ASSIGN_OR_RETURN(const MarkedText* fill, fill_value.Text());
  MarkedText text = Self(call);
  // If the padding cannot be split evenly and `width` is odd, str.center puts the extra character
  // on the left.
  if (kAlignment == Alignment::kCenter && width % 2 == 1) {
    const int64_t length = CountCharacters(text.view());
    if (length % 2 == 0 && length < width) {
      ASSIGN_OR_RETURN(text, Pad(text, length + 1, Alignment::kRight, *fill));
    }
  }
  ASSIGN_OR_RETURN(MarkedText padded, Pad(text, width, kAlignment, *fill));
  return Value(std::move(padded));
}

Result FillWithZeros(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t width, call[1].Integer());
  const MarkedText& text = Self(call);
  const int64_t sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  ASSIGN_OR_RETURN(const MarkedText digits,
                   Pad(text.Slice(sign, text.size()), std::max(width, sign) - sign,
                       Alignment::kRight, MarkedText("0")));
  MarkedText filled = text.Slice(0, sign);
  filled.Append(digits);
  return Value(std::move(filled));
}

template <utf8proc_category_t kFirst, utf8proc_category_t kLast>
bool IsInCategories(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return category >= kFirst && category <= kLast;
}
constexpr auto kIsLetter = IsInCategories<UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO>;
constexpr auto kIsDecimal = IsInCategories<UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND>;
constexpr auto kIsNumber = IsInCategories<UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO>;

template <bool (*kTest)(int32_t)>
Result IsAll(const Call& call) {
  const std::string_view text = Self(call).view();
  return Value(!text.empty() && LeadingBytes(text, kTest) == text.size());
}

// Whether there are letters that have a case, and all are of kCategory.
template <utf8proc_category_t kCategory>
Result HasOnlyCase(const Call& call) {
  const std::string_view text = Self(call).view();
  const auto fits = [](int32_t code_point) {
    return !IsCased(code_point) || utf8proc_category(code_point) == kCategory;
  };
  return Value(LeadingBytes(text, std::not_fn(IsCased)) < text.size() &&
               LeadingBytes(text, fits) == text.size());
}

Result Format(const Call& call) { return InterpolateBraces(Self(call), call.rest, call.budget); }

}  // namespace

const BuiltinTable& StringMethods() {
  static const BuiltinTable table = {
      {"capitalize", {"self"}, CaseMethod<Case::kCapitalized>},
      {"center", {"self", "width", "fillchar"}, PadMethod<Alignment::kCenter>},
      {"count", {"self", "sub", "start", "end"}, Count},
      {"endswith", {"self", "suffix", "start", "end"}, HasAtEnd<Ends::kRight>},
      {"find", {"self", "sub", "start", "end"}, FindMethod<Ends::kLeft, false>},
      {.name = "format", .parameters = {"self"}, .run = Format, .takes_rest = true},
      {"index", {"self", "sub", "start", "end"}, FindMethod<Ends::kLeft, true>},
      {"isalnum", {"self"}, IsAll<IsAlphanumeric>},
      {"isalpha", {"self"}, IsAll<kIsLetter>},
      {"isdecimal", {"self"}, IsAll<kIsDecimal>},
      {"isdigit", {"self"}, IsAll<kIsDecimal>},
      {"islower", {"self"}, HasOnlyCase<UTF8PROC_CATEGORY_LL>},
      {"isnumeric", {"self"}, IsAll<kIsNumber>},
      {"isspace", {"self"}, IsAll<IsSpace>},
      {"isupper", {"self"}, HasOnlyCase<UTF8PROC_CATEGORY_LU>},
      {"join", {"self", "iterable"}, JoinMethod},
      {"ljust", {"self", "width", "fillchar"}, PadMethod<Alignment::kLeft>},
      {"lower", {"self"}, CaseMethod<Case::kLower>},
      {"lstrip", {"self", "chars"}, StripMethod<Ends::kLeft>},
      {"partition", {"self", "sep"}, Partition<Ends::kLeft>},
      {"removeprefix", {"self", "prefix"}, RemoveAtEnd<Ends::kLeft>},
      {"removesuffix", {"self", "suffix"}, RemoveAtEnd<Ends::kRight>},
      {"replace", {"self", "old", "new", "count"}, Replace},
      {"rfind", {"self", "sub", "start", "end"}, FindMethod<Ends::kRight, false>},
      {"rindex", {"self", "sub", "start", "end"}, FindMethod<Ends::kRight, true>},
      {"rjust", {"self", "width", "fillchar"}, PadMethod<Alignment::kRight>},
      {"rpartition", {"self", "sep"}, Partition<Ends::kRight>},
      {"rsplit", {"self", "sep", "maxsplit"}, SplitFromRight},
      {"rstrip", {"self", "chars"}, StripMethod<Ends::kRight>},
      {"split", {"self", "sep", "maxsplit"}, SplitMethod},
      {"splitlines", {"self", "keepends"}, SplitLinesMethod},
      {"startswith", {"self", "prefix", "start", "end"}, HasAtEnd<Ends::kLeft>},
      {"strip", {"self", "chars"}, StripMethod<Ends::kBoth>},
      {"title", {"self"}, CaseMethod<Case::kPythonTitle>},
      {"upper", {"self"}, CaseMethod<Case::kUpper>},
      {"zfill", {"self", "width"}, FillWithZeros},
  };
  return table;
}

}  // namespace reprise::jinja
