// Tokenizer folders for tests: the ones in data/, and edited copies of them.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "engine/chat/text_codec.h"
#include "tests/support/paths.h"

namespace reprise {

inline std::filesystem::path DataPath(std::string_view name) {
  return std::filesystem::path(SourcePath("tests/tokenizer/data")) / name;
}

std::string Repeat(std::string_view text, size_t count);

// A temporary copy of one in data/, at a path with a space in it.
class Folder {
 public:
  explicit Folder(std::string_view original);
  Folder(const Folder&) = delete;
  ~Folder();

  const std::filesystem::path& path() const { return path_; }
  std::string Read(std::string_view file) const;
  void Write(std::string_view file, std::string_view contents) const;
  // Fails the test if `file` does not hold `from`.
  void Replace(std::string_view file, std::string_view from, std::string_view to) const;

  absl::StatusOr<std::unique_ptr<TextCodec>> Load() const { return TextCodec::Load(path_); }
  absl::StatusOr<std::unique_ptr<TextCodec>> LoadWithTemplate(std::string_view source) const;

 private:
  std::filesystem::path path_;
};

}  // namespace reprise
