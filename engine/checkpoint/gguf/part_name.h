// The parts of a split GGUF model are named STEM-00001-of-00003.gguf and so on.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reprise::gguf {

struct PartName {
  std::string stem;  // Includes the folders of the path.
  int number = 0;    // Counted from 1.
  int count = 0;

  // Empty if `path` has another form.
  static std::optional<PartName> Of(std::string_view path);

  std::string PathOf(int part) const;
};

}  // namespace reprise::gguf
