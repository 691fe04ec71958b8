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

// The tokenizer of each file has this many tokens, followed by padding up to the embedding's rows.
inline constexpr int kGgufVocabulary = 67;

// A model with random F16 weights.
RecordedModel RandomModel(const ModelConfig& config);
// A model with random F16 weights, 72 embedding rows, and every matrix `width` wide.
RecordedModel RandomModel(const char* architecture, int layers, int width);
// Opens and records the model in a GGUF file.
absl::StatusOr<RecordedModel> RecordFile(const std::string& path);

// Skips if the tools are not on PATH.
class GgufFilesTest : public testing::Test {
 protected:
  void SetUp() override;

  std::string Path(const std::string& name) const { return folder_.path() / name; }

  // `variants` maps a file name to changes, given as the members of a JSON object. Writes the model
  // once for each entry. The changes may be:
  //   "keys": {KEY: VALUE}      sets metadata; null removes a key
  //   "tensors": {NAME: SHAPE}  adds a tensor of zeros; null removes a tensor
  //   "split": N                splits the model into parts of N tensors
  //   "alignment": N
  void WriteVariants(const RecordedModel& model,
                     const std::map<std::string, std::string>& variants) const;
  // Each of the next four functions returns the path of the file that it writes.
  std::string Write(const RecordedModel& model) const;
  std::string WriteRandomBlocks() const;
  std::string Quantize(const std::string& path, const std::string& type) const;
  std::string Dequantize(const std::string& path) const;

  static void RunTool(const Arguments& command);

 private:
  TempFolder folder_;
};

}  // namespace reprise
