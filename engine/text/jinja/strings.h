// Python's operations on strings, which count characters and keep each one's origin.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/text/jinja/value.h"
#include "engine/text/marked_text.h"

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

enum class Case { kLower, kUpper, kCapitalized };
// Apart from ß, by the simple mapping of one character to one.
MarkedText ChangeCase(const MarkedText& text, Case to);

}  // namespace reprise::jinja
