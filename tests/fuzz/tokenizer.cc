// Input: the name of a tokenizer in tests/tokenizer/data, a text, and JSON merge patches to its
// tokenizer.json and tokenizer_config.json. Patches keep the large vocabulary out of the input, so
// that mutations land on the settings.
//
// Properties: those of RoundTrip, and an unpatched tokenizer loses no plain ASCII text.
#include <algorithm>
#include <map>

#include "engine/base/check.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/chat/text_codec.h"
#include "nlohmann/json.hpp"
#include "tests/fuzz/mutators.h"
#include "tests/fuzz/properties.h"
#include "tests/fuzz/target.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise::fuzz {
namespace {

using nlohmann::json;

struct Original {
  json tokenizer, config;
  std::unique_ptr<TextCodec> codec;
};

const std::map<std::string, Original>& Originals() {
  static const auto originals = [] {
    std::map<std::string, Original> found;
    for (const auto& entry : std::filesystem::directory_iterator(TokenizerDataPath(""))) {
      const std::filesystem::path& folder = entry.path();
      if (!exists(folder / "tokenizer.json")) continue;
      found[folder.filename()] = {*ReadJsonObject(folder / "tokenizer.json"),
                                  *ReadJsonObject(folder / "tokenizer_config.json"),
                                  *TextCodec::Load(folder)};
    }
    return found;
  }();
  return originals;
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const auto& [name, original] : Originals()) {
    json patch = original.tokenizer;
    json& model = patch["model"];
    model["vocab"] = {{model["vocab"].begin().key(), model["vocab"].front()}};
    model["merges"] = json::array({model["merges"].front()});
    seeds.push_back(Cat(name, kSeparator, "It's 2026,  isn't it?\r\n\tYes."));
    seeds.push_back(Cat(name, kSeparator, " e\u0301 東京 🗾<think>\n</think><|im_end|><s>",
                        kSeparator, patch.dump(), kSeparator, original.config.dump()));
  }
  const json pieces = *ReadJsonObject(TokenizerDataPath("pieces.json"));
  for (const json& form : pieces["forms"]) {
    seeds.push_back(
        Cat("mistral_style", kSeparator, " the  cat</s>ᚠ", kSeparator, form["patch"].dump()));
  }
  return seeds;
}

// A patch that is not JSON becomes the whole file, to exercise the parser's errors.
std::string Patched(json original, const std::string& patch) {
  const json changes = json::parse(patch, nullptr, /*allow_exceptions=*/false);
  if (changes.is_discarded() && !patch.empty()) return patch;
  if (changes.is_object()) original.merge_patch(changes);
  return original.dump();
}

bool Run(std::string_view input) {
  const std::vector<std::string> parts = SplitInput(input, 4);
  const auto found = Originals().find(parts[0]);
  if (found == Originals().end()) return false;
  const Original& original = found->second;
  const std::string& text = parts[1];

  if (parts[2].empty() && parts[3].empty()) {
    const std::optional<std::string> bytes = RoundTrip(*original.codec, text);
    // Added tokens and normalisation may change other text. A BOS or a space may come first.
    if (std::ranges::all_of(text,
                            [](unsigned char c) { return c < 128 && c != '<' && c != '['; })) {
      REPRISE_CHECK(bytes && bytes->ends_with(text));
    }
    return bytes.has_value();
  }
  WriteOrRemove(ScratchFolder() / "tokenizer.json", Patched(original.tokenizer, parts[2]));
  WriteOrRemove(ScratchFolder() / "tokenizer_config.json", Patched(original.config, parts[3]));
  const auto codec = TextCodec::Load(ScratchFolder());
  return codec.ok() && RoundTrip(**codec, text).has_value();
}

}  // namespace

const Target kTokenizer = {"tokenizer", Seeds, Run, EditJson};

}  // namespace reprise::fuzz
