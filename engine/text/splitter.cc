#include "engine/text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "engine/text/utf8.h"

namespace reprise {
namespace {

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string ErrorText(int error) {
  std::array<char, 256> text = {};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

}  // namespace

absl::StatusOr<Splitter> Splitter::Create(std::string_view pattern) {
  // The patterns are written for Oniguruma. PCRE2's \s also takes U+180E.
  const std::string translated = absl::StrReplaceAll(
      std::string(pattern),
      {{R"(\\)", R"(\\)"}, {R"(\s)", R"(\p{White_Space})"}, {R"(\S)", R"(\P{White_Space})"}});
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
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  std::vector<std::string_view> words;
  for (const std::string_view text : texts) {
    size_t done = 0;
    while (done < text.size()) {
      // Checking the rest of the text for each match would take quadratic time.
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
