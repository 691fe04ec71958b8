// Hugging Face tokenizer folders for tests: the small ones in tests/tokenizer/data, and editable
// copies of them.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "engine/chat/text_codec.h"
#include "tests/support/paths.h"

namespace reprise {

inline std::filesystem::path TokenizerDataPath(std::string_view name) {
  return std::filesystem::path(SourcePath("tests/tokenizer/data")) / name;
}

std::string Repeat(std::string_view text, size_t count);

// A temporary copy of a folder in tests/tokenizer/data, such as "qwen_style". Its path contains a
// space.
class TokenizerFolder {
 public:
  explicit TokenizerFolder(std::string_view original);
  TokenizerFolder(const TokenizerFolder&) = delete;
  ~TokenizerFolder();

  const std::filesystem::path& path() const { return path_; }
  std::string Read(std::string_view file) const;
  void Write(std::string_view file, std::string_view contents) const;
  // Replaces the first `from` in `file`. Fails the test if there is none.
  void Replace(std::string_view file, std::string_view from, std::string_view to) const;

  absl::StatusOr<std::unique_ptr<TextCodec>> Load() const { return TextCodec::Load(path_); }
  // Writes `source` to chat_template.jinja, and loads the folder.
  absl::StatusOr<std::unique_ptr<TextCodec>> LoadWithTemplate(std::string_view source) const;

 private:
  std::filesystem::path path_;
};

}  // namespace reprise
