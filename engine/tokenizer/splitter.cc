#include "engine/tokenizer/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"

namespace reprise {
namespace {

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string ErrorText(int error) {
  std::array<char, 256> text = {};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

using MatchData = std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)>;

MatchData NewMatchData() { return {pcre2_match_data_create(1, nullptr), pcre2_match_data_free}; }

// The code points that are assigned in utf8proc's version of Unicode but not in PCRE2's, which may
// be older.
std::vector<int32_t> FindNewCodePoints() {
  std::string assigned;
  for (int32_t code_point = 0; code_point <= 0x10FFFF; ++code_point) {
    const utf8proc_category_t category = utf8proc_category(code_point);
    if (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_CS) {
      assigned += ToUtf8(code_point);
    }
  }
  int error = 0;
  size_t offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> unassigned(
      pcre2_compile(Units(R"(\p{Cn})"), PCRE2_ZERO_TERMINATED, PCRE2_UTF, &error, &offset, nullptr),
      pcre2_code_free);
  const MatchData match = NewMatchData();
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  std::vector<int32_t> found;
  for (size_t done = 0; pcre2_match(unassigned.get(), Units(assigned), assigned.size(), done,
                                    PCRE2_NO_UTF_CHECK, match.get(), nullptr) > 0;
       done = bounds[1]) {
    found.push_back(CodePoint(FirstCharacter(std::string_view(assigned).substr(bounds[0]))));
  }
  return found;
}

// The contents of a character class that matches `property`, such as L. It lists the code points
// that PCRE2 does not know yet, so that splitting follows the newer version of Unicode.
std::string ClassItems(std::string_view property) {
  static const std::vector<int32_t> new_code_points = FindNewCodePoints();
  std::vector<std::array<int32_t, 2>> ranges;
  for (const int32_t code_point : new_code_points) {
    if (!std::string_view(utf8proc_category_string(code_point)).starts_with(property)) continue;
    if (ranges.empty() || ranges.back()[1] + 1 != code_point) ranges.push_back({code_point, 0});
    ranges.back()[1] = code_point;
  }
  std::string items;
  for (const auto& [first, last] : ranges)
    items += absl::StrFormat(R"(\x{%x}-\x{%x})", first, last);
  return Cat(items, R"(\p{)", property, "}");
}

// `escape` is a backslash and one character, or a property such as \p{L}.
std::string TranslateEscape(std::string_view escape, bool in_class) {
  // PCRE2's \s would also match U+180E.
  if (escape == R"(\s)") return R"(\p{White_Space})";
  if (escape == R"(\S)") return R"(\P{White_Space})";
  if (escape == R"(\d)") escape = R"(\p{Nd})";
  const bool negated = escape.starts_with(R"(\P)");
  if (escape.size() < 5 || (negated && in_class)) return std::string(escape);
  const std::string items = ClassItems(escape.substr(3, escape.size() - 4));
  return in_class ? items : Cat(negated ? "[^" : "[", items, "]");
}

// Translates a pattern from the syntax of Oniguruma, which Hugging Face's tokenizers use, to
// PCRE2's.
absl::StatusOr<std::string> Translate(std::string_view pattern) {
  std::string translated;
  bool in_class = false;
  while (!pattern.empty()) {
    size_t size = 1;
    if (pattern.front() == '\\') {
      const bool is_property = pattern.starts_with(R"(\p{)") || pattern.starts_with(R"(\P{)");
      size = is_property && pattern.find('}') != pattern.npos ? pattern.find('}') + 1 : 2;
      translated += TranslateEscape(pattern.substr(0, size), in_class);
    } else if (in_class && (pattern.front() == '[' || pattern.starts_with("&&"))) {
      return InvalidArgument("a class inside a class, or an && of two, is not supported");
    } else {
      in_class = pattern.front() == '[' || (in_class && pattern.front() != ']');
      translated += pattern.front();
    }
    pattern.remove_prefix(std::min(size, pattern.size()));
  }
  return translated;
}

}  // namespace

absl::StatusOr<Splitter> Splitter::Create(std::string_view pattern) {
  const absl::StatusOr<std::string> translation = Translate(pattern);
  RETURN_IF_ERROR(WithContext(translation.status(), Cat("the pattern `", Excerpt(pattern), "`")));
  const std::string& translated = *translation;
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  size_t offset = 0;
  Code code(pcre2_compile(Units(translated), translated.size(), kOptions, &error, &offset, nullptr),
            pcre2_code_free);
  if (!code) return InvalidArgument("the pattern `", Excerpt(pattern), "`: ", ErrorText(error));
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) {
    return InvalidArgument("the pattern `", Excerpt(pattern), "` can match empty text");
  }
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // If it fails, pcre2_match interprets.
  return Splitter(std::move(code));
}

absl::StatusOr<std::vector<std::string_view>> Splitter::Split(
    const std::vector<std::string_view>& texts) const {
  const MatchData match = NewMatchData();
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  std::vector<std::string_view> words;
  for (const std::string_view text : texts) {
    size_t done = 0;
    while (done < text.size()) {
      // PCRE2 would check the rest of the text for UTF-8 at each match, which takes quadratic time.
      const int result = pcre2_match(code_.get(), Units(text), text.size(), done,
                                     PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
      if (result == PCRE2_ERROR_NOMATCH) break;
      if (result < 0) {
        return InvalidArgument("the tokenizer's pattern gave up on this text: ", ErrorText(result));
      }
      if (bounds[0] > done) words.push_back(text.substr(done, bounds[0] - done));
      words.push_back(text.substr(bounds[0], bounds[1] - bounds[0]));
      done = bounds[1];
    }
    if (done < text.size()) words.push_back(text.substr(done));
  }
  return words;
}

}  // namespace reprise
