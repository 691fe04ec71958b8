// Jinja's tests, as in `value is name`, and its global functions.
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "engine/base/utf8.h"
#include "engine/chat/jinja/builtin.h"
#include "engine/chat/jinja/format.h"
#include "engine/chat/jinja/operators.h"

namespace reprise::jinja {
namespace {

template <typename... Types>
Result IsAnyOf(const Call& call) {
  return Value((call[0].Is<Types>() || ...));
}

template <bool kFlag>
Result IsFlag(const Call& call) {
  return Value(call[0].Is<bool>() && call[0].IsTrue() == kFlag);
}

template <bool kOdd>
Result HasParity(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t integer, call[0].Integer());
  return Value((integer % 2 != 0) == kOdd);
}

Result IsDefined(const Call& call) { return Value(!call[0].Is<Undefined>()); }
Result IsEqual(const Call& call) { return Value(call[0] == call[1]); }
Result IsUnequal(const Call& call) { return Value(call[0] != call[1]); }
Result ApplyToArguments(std::string_view name, const Call& call) {
  return ApplyOperator(name, call[0], call[1]);
}
Result IsIn(const Call& call) { return ApplyToArguments("in", call); }
Result IsLess(const Call& call) { return ApplyToArguments("<", call); }
Result IsAtMost(const Call& call) { return ApplyToArguments("<=", call); }
Result IsGreater(const Call& call) { return ApplyToArguments(">", call); }
Result IsAtLeast(const Call& call) { return ApplyToArguments(">=", call); }

Result IsDivisible(const Call& call) {
  ASSIGN_OR_RETURN(const Value remainder, ApplyToArguments("%", call));
  return Value(!remainder.IsTrue());
}

// Values have no identity, so `sameas` compares type and value. That is exact for none, true and
// false, which are what templates use it for.
Result IsSame(const Call& call) {
  return Value(call[0].TypeName() == call[1].TypeName() && call[0] == call[1]);
}

Result HasCase(std::string_view method, const Call& call) {
  ASSIGN_OR_RETURN(MarkedText text, ToText(call[0]));
  return InvokeByName(StringMethods(), "method", method, {{"", Value(std::move(text))}},
                      call.budget);
}

Result RaiseException(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText message, ToText(call[0]));
  return InvalidArgument("it refuses these messages: ", Excerpt(message.view(), 500));
}

Result Range(const Call& call) {
  const bool only_stop = call[1].Is<Undefined>();
  ASSIGN_OR_RETURN(const int64_t start, only_stop ? 0 : call[0].Integer());
  ASSIGN_OR_RETURN(const int64_t stop, call[only_stop ? 0 : 1].Integer());
  ASSIGN_OR_RETURN(const int64_t step, call[2].Is<Undefined>() ? 1 : call[2].Integer());
  if (step == 0) return TemplateError("the step is 0");
  List range;
  for (__int128 i = start; step > 0 ? i < stop : i > stop; i += step) {
    if (range.size() == kMaxElements) return TooLarge();
    range.emplace_back(static_cast<int64_t>(i));
  }
  return Value(std::move(range));
}

Result StrftimeNow(const Call& call) {
  ASSIGN_OR_RETURN(const MarkedText* format, call[0].Text());
  const std::string text =
      absl::FormatTime(std::string(format->view()), absl::Now(), absl::LocalTimeZone());
  const bool trusted = text.empty() || (format->origin(0) == Origin::kTrusted &&
                                        format->RunEnd(0) == format->size());
  return Value(MarkedText(Utf8Stream().Add(text), trusted ? Origin::kTrusted : Origin::kRequest));
}

}  // namespace

const BuiltinTable& Tests() {
  static const BuiltinTable table = {
      {"==", {"a", "b"}, IsEqual},
      {"!=", {"a", "b"}, IsUnequal},
      {"<", {"a", "b"}, IsLess},
      {"<=", {"a", "b"}, IsAtMost},
      {">", {"a", "b"}, IsGreater},
      {">=", {"a", "b"}, IsAtLeast},
      {"boolean", {"value"}, IsAnyOf<bool>, false},
      {"callable", {"value"}, IsAnyOf<const Builtin*, const Macro*, Loop, Undefined>, false},
      {"defined", {"value"}, IsDefined, false},
      {"divisibleby", {"value", "num"}, IsDivisible},
      {"eq", {"a", "b"}, IsEqual},
      {"equalto", {"a", "b"}, IsEqual},
      {"even", {"value"}, HasParity<false>},
      {"false", {"value"}, IsFlag<false>, false},
      {"float", {"value"}, IsAnyOf<double>, false},
      {"ge", {"a", "b"}, IsAtLeast},
      {"greaterthan", {"a", "b"}, IsGreater},
      {"gt", {"a", "b"}, IsGreater},
      {"in", {"value", "seq"}, IsIn},
      {"integer", {"value"}, IsAnyOf<int64_t, LongInteger>, false},
      {"iterable", {"value"}, IsAnyOf<MarkedText, List, Dict, Undefined>, false},
      {"le", {"a", "b"}, IsAtMost},
      {"lessthan", {"a", "b"}, IsLess},
      {"lower", {"value"}, [](const Call& call) { return HasCase("islower", call); }},
      {"lt", {"a", "b"}, IsLess},
      {"mapping", {"value"}, IsAnyOf<Dict>, false},
      {"ne", {"a", "b"}, IsUnequal},
      {"none", {"value"}, IsAnyOf<None>, false},
      {"number", {"value"}, IsAnyOf<bool, int64_t, LongInteger, double>, false},
      {"odd", {"value"}, HasParity<true>},
      {"sameas", {"value", "other"}, IsSame},
      {"sequence", {"value"}, IsAnyOf<MarkedText, List, Dict, Undefined>, false},
      {"string", {"value"}, IsAnyOf<MarkedText>, false},
      {"true", {"value"}, IsFlag<true>, false},
      {"undefined", {"value"}, IsAnyOf<Undefined>, false},
      {"upper", {"value"}, [](const Call& call) { return HasCase("isupper", call); }},
  };
  return table;
}

// `dict` and `namespace` are implemented in evaluator.cc.
const BuiltinTable& Functions() {
  static const BuiltinTable table = {
      {"raise_exception", {"message"}, RaiseException},
      {"range", {"start", "stop", "step"}, Range},
      {"strftime_now", {"format"}, StrftimeNow},
  };
  return table;
}

}  // namespace reprise::jinja
