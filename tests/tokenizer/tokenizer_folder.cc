#include "tests/tokenizer/tokenizer_folder.h"

#include <cstdlib>
#include <fstream>

#include "engine/base/check.h"
#include "engine/base/file.h"
#include "gtest/gtest.h"

namespace reprise {

std::string Repeat(std::string_view text, size_t count) {
  std::string repeated;
  for (size_t i = 0; i < count; ++i) repeated += text;
  return repeated;
}

TokenizerFolder::TokenizerFolder(std::string_view original) {
  std::string name = testing::TempDir() + "reprise text XXXXXX";
  REPRISE_CHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
  std::filesystem::copy(TokenizerDataPath(original), path_);
}

TokenizerFolder::~TokenizerFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TokenizerFolder::Read(std::string_view file) const {
  return ReadFile(path_ / file).value();
}

void TokenizerFolder::Write(std::string_view file, std::string_view contents) const {
  std::ofstream(path_ / file, std::ios::binary) << contents;
}

void TokenizerFolder::Replace(std::string_view file, std::string_view from,
                              std::string_view to) const {
  std::string contents = Read(file);
  const size_t at = contents.find(from);
  ASSERT_NE(at, std::string::npos) << file << " does not hold " << from;
  Write(file, contents.replace(at, from.size(), to));
}

absl::StatusOr<std::unique_ptr<TextCodec>> TokenizerFolder::LoadWithTemplate(
    std::string_view source) const {
  Write("chat_template.jinja", source);
  return Load();
}

}  // namespace reprise
