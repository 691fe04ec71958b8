// How BackendOptions::device picks one of a back end's cards.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace reprise {

// The index in `names` of the card that `wanted` stands for. One or two digits are an index, and
// anything else, such as "4090", is part of a name in either case. Of cards with the same name it
// takes the first. If no card fits, or different ones do, the error lists them all.
absl::StatusOr<int> ChooseDevice(std::span<const std::string> names, std::string_view wanted);

}  // namespace reprise
