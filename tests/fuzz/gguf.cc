// A whole GGUF file. What is accepted can be read whole, and its tokenizer gives ids that it has.
#include "engine/checkpoint/gguf/gguf.h"

#include "engine/base/file.h"
#include "engine/loader/loading.h"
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
  const absl::StatusOr<Checkpoint> checkpoint = gguf::OpenBytes(input);
  if (!checkpoint.ok() || !ReadsWhole(*checkpoint)) return false;
  const auto codec = LoadCodec(*checkpoint);
  return codec.ok() && RoundTrip(**codec, "QA @? é</s>").has_value();
}

}  // namespace

const Target kGguf = {"gguf", Seeds, Run};

}  // namespace reprise::fuzz
