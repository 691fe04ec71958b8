#include "tests/fuzz/target.h"

#include <cstdlib>
#include <fstream>

#include "absl/strings/str_split.h"
#include "engine/base/check.h"

namespace reprise::fuzz {

std::vector<std::string> SplitInput(std::string_view input, int count) {
  std::vector<std::string> parts =
      absl::StrSplit(std::string(input), absl::MaxSplits(kSeparator, count - 1));
  parts.resize(count);
  return parts;
}

const std::filesystem::path& ScratchFolder() {
  static const std::filesystem::path folder = [] {
    std::string name = std::filesystem::temp_directory_path() / "reprise-fuzz-XXXXXX";
    REPRISE_CHECK(mkdtemp(name.data()) != nullptr);
    return name;
  }();
  [[maybe_unused]] static const int registered =
      std::atexit([] { std::filesystem::remove_all(folder); });
  return folder;
}

void WriteOrRemove(const std::filesystem::path& path, std::string_view contents) {
  std::filesystem::remove(path);
  if (!contents.empty()) REPRISE_CHECK((std::ofstream(path, std::ios::binary) << contents).good());
}

}  // namespace reprise::fuzz
