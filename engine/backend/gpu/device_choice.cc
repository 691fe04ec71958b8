#include "engine/backend/gpu/device_choice.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

std::vector<int> Matches(std::span<const std::string> names, std::string_view wanted) {
  const std::string part = absl::AsciiStrToLower(absl::StripAsciiWhitespace(Cat(wanted)));
  if (part.empty()) return {};
  const bool is_index = part.size() <= 2 && std::ranges::all_of(part, absl::ascii_isdigit);
  std::vector<int> matches;
  for (int i = 0; i < std::ssize(names); ++i) {
    const std::string name = absl::AsciiStrToLower(names[i]);
    // A whole name wins, since "NVIDIA A10" is also part of "NVIDIA A100".
    if (is_index ? std::stoi(part) == i : name == part) return {i};
    if (!is_index && absl::StrContains(name, part)) matches.push_back(i);
  }
  return matches;
}

}  // namespace

absl::StatusOr<int> ChooseDevice(std::span<const std::string> names, std::string_view wanted) {
  const std::vector<int> matches = Matches(names, wanted);
  const auto is_like_first = [&](int i) { return names[i] == names[matches.front()]; };
  if (!matches.empty() && std::ranges::all_of(matches, is_like_first)) return matches.front();

  std::string list;
  for (int i = 0; i < std::ssize(names); ++i)
    list += Cat(i > 0 ? ", " : "", i, " (", names[i], ")");
  return InvalidArgument("--device \"", wanted, "\" fits ",
                         matches.empty() ? "no card" : "more than one card",
                         "; give the index or part of the name of one of these: ", list);
}

}  // namespace reprise
