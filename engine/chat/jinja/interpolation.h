// Python's two kinds of string formatting: str.format and the % operator. Every character keeps its
// origin.
#pragma once

#include "engine/chat/jinja/builtin.h"

namespace reprise::jinja {

// Python's format.format(*arguments).
Result InterpolateBraces(const MarkedText& format, const Arguments& arguments, Budget& budget);

// format % values, where `values` is a tuple, a dict or one value.
Result InterpolatePercents(const MarkedText& format, const Value& values, Budget& budget);

}  // namespace reprise::jinja
