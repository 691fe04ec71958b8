#include "engine/tokenizer/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <list>
#include <vector>

#include "engine/base/utf8.h"

namespace reprise {
namespace {

constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);

int CombiningClass(int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

// Puts each run of combining marks in canonical order. utf8proc_map does so in quadratic time.
void SortCombiningMarks(std::vector<int32_t>& code_points) {
  for (auto run = code_points.begin(); run != code_points.end();) {
    const auto end = std::find_if_not(run, code_points.end(), CombiningClass);
    std::list<int32_t> marks(run, end);  // A list's sort is stable.
    marks.sort([](int32_t a, int32_t b) { return CombiningClass(a) < CombiningClass(b); });
    std::ranges::copy(marks, run);
    run = std::find_if(end, code_points.end(), CombiningClass);
  }
}

// Appends the composed form of `decomposed` to `out`, and clears `decomposed`.
void Compose(std::vector<int32_t>& decomposed, std::string& out) {
  SortCombiningMarks(decomposed);
  decomposed.resize(utf8proc_normalize_utf32(decomposed.data(), decomposed.size(), kOptions));
  for (const int32_t code_point : decomposed) out += ToUtf8(code_point);
  decomposed.clear();
}

// Whether a character is known to combine with nothing before it. U+11A7, a Hangul vowel, is listed
// because utf8proc would wrongly absorb it into a preceding syllable.
bool StartsSegment(int32_t code_point) { return code_point < 0x80 || code_point == 0x11A7; }

}  // namespace

std::string ToNfc(std::string_view text) {
  if (std::ranges::none_of(text, IsContinuationByte)) return std::string(text);  // ASCII.
  std::string out;
  std::vector<int32_t> segment;
  while (!text.empty()) {
    const std::string_view character = FirstCharacter(text);
    text.remove_prefix(character.size());
    const int32_t code_point = CodePoint(character);
    if (StartsSegment(code_point)) Compose(segment, out);
    std::array<int32_t, 4> parts;  // No canonical decomposition is longer.
    const auto count =
        utf8proc_decompose_char(code_point, parts.data(), parts.size(), kOptions, nullptr);
    segment.insert(segment.end(), parts.begin(), parts.begin() + count);
  }
  Compose(segment, out);
  return out;
}

}  // namespace reprise
