#include "engine/chat/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <set>
#include <vector>

#include "engine/base/utf8.h"
#include "engine/chat/jinja/format.h"

namespace reprise::jinja {

bool IsSpace(int32_t code_point) {
  return IsWhiteSpace(code_point) || (code_point >= 0x1C && code_point <= 0x1F);
}

size_t Find(std::string_view text, std::string_view part, size_t from) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

int64_t CountCharacters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, IsContinuationByte);
}

MarkedText SliceCharacters(const MarkedText& text, int64_t first, int64_t count, int64_t stride) {
  std::vector<uint32_t> starts;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!IsContinuationByte(text.view()[i])) starts.push_back(i);
  }
  starts.push_back(text.size());
  MarkedText slice;
  for (int64_t i = first; count > 0; --count, i += stride) {
    slice.Append(text, starts[i], starts[i + 1]);
  }
  return slice;
}

MarkedText Strip(const MarkedText& text, const MarkedText* characters, Ends ends) {
  std::set<int32_t> unwanted;
  for (std::string_view rest = characters != nullptr ? characters->view() : ""; !rest.empty();) {
    unwanted.insert(CodePoint(FirstCharacter(rest)));
    rest.remove_prefix(FirstCharacter(rest).size());
  }
  const auto strips = [&](int32_t code_point) {
    return characters != nullptr ? unwanted.contains(code_point) : IsSpace(code_point);
  };
  const size_t left = ends == Ends::kRight ? 0 : LeadingBytes(text.view(), strips);
  const size_t right = ends == Ends::kLeft ? 0 : TrailingBytes(text.view().substr(left), strips);
  return text.Slice(left, text.size() - right);
}

absl::StatusOr<List> Split(const MarkedText& text, const MarkedText* separator, int64_t max_cuts) {
  if (separator != nullptr && separator->size() == 0) return TemplateError("an empty separator");
  const std::string_view view = text.view();
  List parts;
  size_t begin = 0;
  while (parts.size() <= kMaxElements) {
    size_t end = 0;
    if (separator != nullptr) {
      end = Find(view, separator->view(), begin);
    } else {
      begin += LeadingBytes(view.substr(begin), IsSpace);
      if (begin == view.size()) return parts;
      end = begin + LeadingBytes(view.substr(begin), std::not_fn(IsSpace));
    }
    if (end == std::string_view::npos || std::ssize(parts) == max_cuts) {
      parts.emplace_back(text.Slice(begin, view.size()));
      return parts;
    }
    parts.emplace_back(text.Slice(begin, end));
    begin = end + (separator != nullptr ? separator->size() : 0);
  }
  return TooLarge();
}

absl::StatusOr<MarkedText> Join(const List& parts, const MarkedText& separator) {
  MarkedText joined;
  for (const Value& part : parts) {
    if (&part != parts.data()) joined.Append(separator);
    ASSIGN_OR_RETURN(const MarkedText text, ToText(part));
    joined.Append(text);
    if (joined.size() > kMaxCost) return TooLarge();
  }
  return joined;
}

absl::StatusOr<List> SplitLines(const MarkedText& text, bool keep_ends) {
  const auto is_in_line = [](int32_t code_point) {
    return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(code_point) ==
           std::u32string_view::npos;
  };
  const std::string_view view = text.view();
  List lines;
  for (size_t begin = 0, next = 0; begin < view.size(); begin = next) {
    if (lines.size() == kMaxElements) return TooLarge();
    const size_t end = begin + LeadingBytes(view.substr(begin), is_in_line);
    const std::string_view rest = view.substr(end);
    next = rest.empty() ? end : end + (rest.starts_with("\r\n") ? 2 : FirstCharacter(rest).size());
    lines.emplace_back(text.Slice(begin, keep_ends ? next : end));
  }
  return lines;
}

absl::StatusOr<MarkedText> Pad(const MarkedText& text, int64_t width, Alignment alignment,
                               const MarkedText& fill) {
  if (CountCharacters(fill.view()) != 1)
    return TemplateError("expected one character to fill with");
  const int64_t length = CountCharacters(text.view());
  if (width <= length) return text;
  const size_t missing = width - length;
  if (missing > kMaxCost / fill.size()) return TooLarge();
  size_t before = alignment == Alignment::kRight ? missing : 0;
  if (alignment == Alignment::kCenter) before = missing / 2;
  MarkedText padded;
  for (size_t i = 0; i < before; ++i) padded.Append(fill);
  padded.Append(text);
  for (size_t i = before; i < missing; ++i) padded.Append(fill);
  return padded;
}

bool IsAlphanumeric(int32_t code_point) {
  const char group = utf8proc_category_string(code_point)[0];
  return group == 'L' || group == 'N';
}

bool IsCased(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

MarkedText ChangeCase(const MarkedText& text, Case to) {
  MarkedText changed;
  int32_t previous = ' ';
  for (size_t i = 0; i < text.size();) {
    const std::string_view character = FirstCharacter(text.view().substr(i));
    const std::string_view rest = text.view().substr(i + character.size());
    const int32_t code_point = CodePoint(character);
    const bool starts_word = IsSpace(previous) || std::u32string_view(U"-({[<").find(previous) !=
                                                      std::u32string_view::npos;
    std::string mapped;
    if (to == Case::kUpper || (to == Case::kJinjaTitle && starts_word)) {
      mapped = character == "ß" ? "SS" : ToUtf8(utf8proc_toupper(code_point));
    } else if ((to == Case::kCapitalized && i == 0) ||
               (to == Case::kPythonTitle && !IsCased(previous))) {
      mapped = character == "ß" ? "Ss" : ToUtf8(utf8proc_totitle(code_point));
    } else if (character == "Σ" && IsCased(previous) &&
               (rest.empty() || !IsCased(CodePoint(FirstCharacter(rest))))) {
      mapped = "ς";
    } else {
      mapped = character == "İ" ? "i\u0307" : ToUtf8(utf8proc_tolower(code_point));
    }
    changed.Append(mapped, text.origin(i));
    previous = code_point;
    i += character.size();
  }
  return changed;
}

}  // namespace reprise::jinja
