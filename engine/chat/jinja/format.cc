#include "engine/chat/jinja/format.h"

#include <utf8proc.h>

#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_format.h"
#include "engine/base/utf8.h"
#include "engine/chat/jinja/operators.h"

namespace reprise::jinja {
namespace {

// The shortest digits that read back as `number`, laid out as Python does.
std::string FloatText(double number) {
  if (!std::isfinite(number)) return std::isnan(number) ? "nan" : Cat(number);
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits;
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  return fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

bool IsPrintable(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return code_point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Writes JSON or Python's repr(), which differ only in keywords (null, None), quotes and escapes.
class Writer {
 public:
  Writer(const JsonStyle& style, bool json) : style_(style), json_(json) {}

  absl::StatusOr<MarkedText> Run(const Value& value) && {
    RETURN_IF_ERROR(Write(value, 0));
    return std::move(out_);
  }

 private:
  absl::Status Write(const Value& value, size_t level) {
    if (const List* list = value.As<List>()) {
      const bool is_tuple = value.IsTuple() && !json_;
      return WriteAll(*list,
                      !is_tuple           ? "[]"
                      : list->size() == 1 ? "(,)"
                                          : "()",
                      level, [&](const Value& item) { return Write(item, level + 1); });
    }
    if (const Dict* dict = value.As<Dict>()) return WriteDict(*dict, level);
    if (const MarkedText* text = value.As<MarkedText>()) {
      WriteQuoted(*text);
    } else {
      ASSIGN_OR_RETURN(const std::string scalar, ScalarText(value));
      out_.Append(scalar);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> ScalarText(const Value& value) const {
    if (value.Is<int64_t>()) return Cat(*value.As<int64_t>());
    if (value.Is<LongInteger>()) return value.As<LongInteger>()->digits;
    if (value.Is<double>()) return FloatText(*value.As<double>());
    if (value.Is<None>()) return json_ ? "null" : "None";
    if (value.Is<bool>() && value.IsTrue()) return json_ ? "true" : "True";
    if (value.Is<bool>()) return json_ ? "false" : "False";
    return TemplateError("cannot write ", value.TypeName(), json_ ? " as JSON" : " as text");
  }

  absl::Status WriteDict(Dict dict, size_t level) {
    if (style_.sort_keys) RETURN_IF_ERROR(SortByKey(dict));
    return WriteAll(dict, "{}", level, [&](const std::pair<Value, Value>& entry) -> absl::Status {
      const bool needs_quotes = json_ && !entry.first.Is<MarkedText>();
      if (needs_quotes) out_.Append("\"");
      RETURN_IF_ERROR(Write(entry.first, level + 1));
      if (needs_quotes) out_.Append("\"");
      out_.Append(style_.key_separator);
      return Write(entry.second, level + 1);
    });
  }

  template <typename Items, typename WriteItem>
  absl::Status WriteAll(const Items& items, std::string_view brackets, size_t level,
                        const WriteItem& write_item) {
    out_.Append(brackets.substr(0, 1));
    for (const auto& item : items) {
      if (&item != items.data()) out_.Append(style_.item_separator);
      StartLine(level + 1);
      if (out_.size() > kMaxCost) return TooLarge();
      RETURN_IF_ERROR(write_item(item));
    }
    if (!items.empty()) StartLine(level);
    out_.Append(brackets.substr(1));
    return absl::OkStatus();
  }

  void StartLine(size_t level) {
    if (!style_.indent) return;
    out_.Append("\n");
    for (size_t i = 0; i < level; ++i) out_.Append(*style_.indent);
  }

  void WriteQuoted(const MarkedText& text) {
    const std::string_view view = text.view();
    const bool has_only_single = view.find('\'') != view.npos && view.find('"') == view.npos;
    const std::string_view quote = json_ || has_only_single ? "\"" : "'";
    out_.Append(quote);
    for (size_t i = 0; i < view.size() && out_.size() <= kMaxCost;) {
      const std::string_view character = FirstCharacter(view.substr(i));
      out_.Append(character == quote ? Cat("\\", quote) : Escape(character), text.origin(i));
      i += character.size();
    }
    out_.Append(quote);
  }

  std::string Escape(std::string_view character) const {
    const std::string_view named = json_ ? "\\\n\r\t\b\f" : "\\\n\r\t";
    if (const size_t i = named.find(character); i != named.npos) return {'\\', "\\nrtbf"[i]};
    const int32_t code = CodePoint(character);
    if (json_ ? code >= ' ' && (code < 0x7F || !style_.ensure_ascii) : IsPrintable(code)) {
      return std::string(character);
    }
    if (!json_ && code < 0x100) return absl::StrFormat("\\x%02x", code);
    if (code < 0x10000) return absl::StrFormat("\\u%04x", code);
    if (!json_) return absl::StrFormat("\\U%08x", code);
    return absl::StrFormat("\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
  }

  const JsonStyle& style_;
  const bool json_;
  MarkedText out_;
};

}  // namespace

absl::StatusOr<MarkedText> ToText(const Value& value) {
  if (value.Is<Undefined>()) return MarkedText();
  if (const MarkedText* text = value.As<MarkedText>()) return *text;
  return ToRepr(value);
}

absl::StatusOr<MarkedText> ToRepr(const Value& value) {
  return Writer(JsonStyle(), /*json=*/false).Run(value);
}

absl::StatusOr<MarkedText> ToJson(const Value& value, const JsonStyle& style) {
  return Writer(style, /*json=*/true).Run(value);
}

}  // namespace reprise::jinja
