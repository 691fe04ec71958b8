#include "engine/backend/gpu/cache_file.h"

#include <cerrno>
#include <fstream>
#include <random>

#include "engine/base/status.h"

namespace reprise {

std::error_code ReplaceFile(const std::filesystem::path& path, std::string_view contents) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) return error;
  // The suffix is random, because processes in different containers may have the same pid.
  const std::filesystem::path temporary = Cat(path.string(), ".", std::random_device()());
  std::ofstream file(temporary, std::ios::binary);
  file << contents;
  file.close();
  if (file) {
    std::filesystem::rename(temporary, path, error);
  } else {
    error = {errno, std::generic_category()};
  }
  std::error_code ignored;
  std::filesystem::remove(temporary, ignored);
  return error;
}

}  // namespace reprise
