// Python's operations on strings, which count characters and keep each one's origin.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/chat/jinja/value.h"
#include "engine/tokenizer/marked_text.h"

namespace reprise::jinja {

// As str.isspace.
bool IsSpace(int32_t code_point);

// As std::string_view::find, but always in linear time.
size_t Find(std::string_view text, std::string_view part, size_t from = 0);

int64_t CountCharacters(std::string_view text);

// The `count` characters first, first + stride, and so on. All must exist.
MarkedText SliceCharacters(const MarkedText& text, int64_t first, int64_t count, int64_t stride);

enum class Ends { kLeft, kRight, kBoth };
// Strips white space if `characters` is null.
MarkedText Strip(const MarkedText& text, const MarkedText* characters, Ends ends);

// Cuts at most `max_cuts` times, if that is not negative. A null `separator` cuts at runs of
// white space.
absl::StatusOr<List> Split(const MarkedText& text, const MarkedText* separator, int64_t max_cuts);

absl::StatusOr<MarkedText> Join(const List& parts, const MarkedText& separator);

// As str.splitlines.
absl::StatusOr<List> SplitLines(const MarkedText& text, bool keep_ends = false);

enum class Alignment { kLeft, kRight, kCenter };
// Pads `text` to `width` characters with `fill`, which must be one character. If the padding cannot
// be split evenly, kCenter puts the extra character on the right.
absl::StatusOr<MarkedText> Pad(const MarkedText& text, int64_t width, Alignment alignment,
                               const MarkedText& fill = MarkedText(" "));

// As str.isalnum.
bool IsAlphanumeric(int32_t code_point);
// Whether a character is a letter that has a case.
bool IsCased(int32_t code_point);

// kPythonTitle (str.title) starts a word after any character without case. kJinjaTitle (the `title`
// filter) starts one after white space, a hyphen or an opening bracket.
enum class Case { kLower, kUpper, kCapitalized, kPythonTitle, kJinjaTitle };
// Uses Unicode's one-to-one case mapping, with special cases for ß, İ and a final Σ.
MarkedText ChangeCase(const MarkedText& text, Case to);

}  // namespace reprise::jinja
