// How BackendOptions::device picks one of a back end's cards.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace reprise {

// The index in `names` of the card that `wanted` selects. One or two digits are an index. Anything
// else, such as "4090", is matched against the names as a case-insensitive substring. Among cards
// with the same name, the first is taken. If no card matches, or cards with different names do, the
// error lists all the cards.
absl::StatusOr<int> ChooseDevice(std::span<const std::string> names, std::string_view wanted);

}  // namespace reprise
