// Unicode's Normalization Form C.
#pragma once

#include <string>
#include <string_view>

namespace reprise {

// `text` must be valid UTF-8. Takes O(n log n) time, even for a long run of combining marks.
std::string ToNfc(std::string_view text);

}  // namespace reprise
