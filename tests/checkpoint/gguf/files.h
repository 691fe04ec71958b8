// GGUF files for tests. Outside tools write them all: the `gguf` package, and llama.cpp's programs.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "engine/models/recorded_model.h"
#include "gtest/gtest.h"
#include "tests/support/process.h"

namespace reprise {

// The tokenizer of each file has this many tokens, and then pads them to the embedding's rows.
inline constexpr int kGgufVocabulary = 67;

// `width` is that of every matrix.
ModelConfig SmallConfig(const std::string& architecture, int layers, int width);
RecordedModel RandomModel(const ModelConfig& config);
absl::StatusOr<RecordedModel> RecordFile(const std::string& path);

// Skips if the tools are not on PATH.
class GgufFilesTest : public testing::Test {
 protected:
  void SetUp() override;

  std::string Path(const std::string& name) const { return folder_.path() / name; }

  // Writes a file for each name, with these changes, given as the members of a JSON object:
  //   "keys": {KEY: VALUE}      null removes one
  //   "tensors": {NAME: SHAPE}  of zeros; likewise
  //   "split": N                tensors in each part
  //   "alignment": N
  void WriteVariants(const RecordedModel& model,
                     const std::map<std::string, std::string>& variants) const;
  // These give the path of the file that they write.
  std::string Write(const RecordedModel& model) const;
  std::string WriteRandomBlocks() const;
  std::string Quantize(const std::string& path, const std::string& type) const;
  std::string Dequantize(const std::string& path) const;

  static void RunTool(const Arguments& command);

 private:
  TempFolder folder_;
};

}  // namespace reprise
