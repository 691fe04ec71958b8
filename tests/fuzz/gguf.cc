// Input: a whole GGUF file.
//
// Properties: every weight of an accepted file can be read, and its tokenizer gives only ids that
// are in its vocabulary.
#include "engine/checkpoint/gguf/gguf.h"

#include "engine/base/file.h"
#include "engine/loader/loading.h"
#include "engine/models/families.h"
#include "tests/fuzz/mutators.h"
#include "tests/fuzz/properties.h"
#include "tests/fuzz/target.h"
#include "tests/support/paths.h"

namespace reprise::fuzz {
namespace {

std::vector<std::string> Seeds() {
  const std::filesystem::path data = SourcePath("tests/fuzz/data");
  return {*ReadFile(data / "llama.gguf"), *ReadFile(data / "qwen2.gguf")};
}

bool Run(std::string_view input) {
  const absl::StatusOr<Checkpoint> checkpoint = gguf::OpenBytes(FamilyFormats(), input);
  if (!checkpoint.ok() || !CheckWeightsAreReadable(*checkpoint)) return false;
  const auto codec = LoadCodec(*checkpoint);
  return codec.ok() && RoundTrip(**codec, "QA @? é</s>").has_value();
}

}  // namespace

const Target kGguf = {"gguf", Seeds, Run, EditInPlace};

}  // namespace reprise::fuzz
