#include "engine/text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <set>
#include <vector>

#include "engine/text/jinja/format.h"
#include "engine/text/utf8.h"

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
    if (joined.size() > kMaxWeight) return TooLarge();
  }
  return joined;
}

MarkedText ChangeCase(const MarkedText& text, Case to) {
  constexpr int32_t kSharpS = 0xDF;
  MarkedText changed;
  for (size_t i = 0; i < text.size();) {
    const std::string_view character = FirstCharacter(text.view().substr(i));
    const int32_t code_point = CodePoint(character);
    const bool upper = to == Case::kUpper || (to == Case::kCapitalized && i == 0);
    if (upper && code_point == kSharpS) {
      changed.Append(to == Case::kUpper ? "SS" : "Ss", text.origin(i));
    } else {
      changed.Append(ToUtf8(upper ? utf8proc_toupper(code_point) : utf8proc_tolower(code_point)),
                     text.origin(i));
    }
    i += character.size();
  }
  return changed;
}

}  // namespace reprise::jinja
