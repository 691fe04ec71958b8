#include "engine/checkpoint/gguf/part_name.h"

#include <charconv>

#include "absl/strings/str_format.h"

namespace reprise::gguf {

std::optional<PartName> PartName::Of(std::string_view path) {
  constexpr std::string_view kEnding = "-00001-of-00003.gguf";
  constexpr int kDigits = 5;
  if (path.size() < kEnding.size()) return std::nullopt;
  PartName name{.stem = std::string(path.substr(0, path.size() - kEnding.size()))};
  const char* number = &path[name.stem.size() + kEnding.find("00001")];
  const char* count = &path[name.stem.size() + kEnding.find("00003")];
  std::from_chars(number, number + kDigits, name.number);
  std::from_chars(count, count + kDigits, name.count);
  if (name.number < 1 || name.number > name.count || name.PathOf(name.number) != path) {
    return std::nullopt;
  }
  return name;
}

std::string PartName::PathOf(int part) const {
  return absl::StrFormat("%s-%05d-of-%05d.gguf", stem, part, count);
}

}  // namespace reprise::gguf
