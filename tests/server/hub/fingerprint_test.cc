// Equal fingerprints promise equal answers, so whatever can change an answer must change the
// fingerprint.
#include "engine/loader/fingerprint.h"

#include <algorithm>
#include <set>

#include "engine/base/status.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/engine.h"
#include "tests/server/tiny_model.h"

namespace reprise {
namespace {

constexpr char kWeights[] = "model.safetensors";

// Each call saves the files to another folder.
std::string FingerprintOf(const Files& files, EngineOptions options = {}) {
  const TempFolder folder;
  options.model = SaveFiles(folder.path(), files);
  if (options.backend == EngineOptions().backend) options.backend = "cpu";
  if (!options.max_context) options.max_context = 32;
  return Engine::Create(options).value()->info().fingerprint;
}

class FingerprintTest : public testing::Test {
 protected:
  TensorTable Tensors() const {
    const TempFolder folder;
    return OpenSafetensors(SaveFiles(folder.path(), files_)).value().table();
  }

  const Files files_ = TinyModelFiles();
};

TEST_F(FingerprintTest, IsTheSameAnywhereAndAtAnyThreadCount) {
  const std::string fingerprint = FingerprintOf(files_);
  EXPECT_EQ(fingerprint.size(), 16);
  for (const int threads : {1, 3}) {
    EXPECT_EQ(FingerprintOf(files_, {.backend_options = {.threads = threads}}), fingerprint);
  }
}

TEST_F(FingerprintTest, ChangesWhenTwoEmbeddingRowsAreSwapped) {
  const StoredTensor embeddings = Tensors().at(kEmbeddingTensor);
  const int64_t row_bytes = embeddings.bytes / embeddings.dimensions[0];
  Files swapped = files_;
  char* row = &swapped[kWeights][embeddings.offset + 'a' * row_bytes];
  std::swap_ranges(row, row + row_bytes, row + row_bytes);
  for (const char* backend : {"cpu", "reference"}) {
    EXPECT_NE(FingerprintOf(swapped, {.backend = backend}),
              FingerprintOf(files_, {.backend = backend}));
  }
}

// Quantising rounds a value's lowest bit away, but the fingerprint must still notice that bit.
TEST_F(FingerprintTest, ChangesWithOneBitOfAnyTensorAlsoIfQuantised) {
  const TensorTable tensors = Tensors();
  std::set<std::string> fingerprints;
  for (const EngineOptions& options : {EngineOptions(), {.quantize = Encoding::kQ8_0}}) {
    fingerprints.insert(FingerprintOf(files_, options));
    for (const auto& [name, tensor] : tensors) {
      Files changed = files_;
      changed[kWeights][tensor.offset + tensor.bytes - 2] ^= 1;
      fingerprints.insert(FingerprintOf(changed, options));
    }
  }
  EXPECT_EQ(fingerprints.size(), 2 * (1 + tensors.size()));
}

TEST_F(FingerprintTest, ChangesWithEachFileOfTextOrSettingsAndWithTheOptions) {
  const Files changes = {{"tokenizer.json", files_.at("tokenizer.json") + " "},
                         {"tokenizer_config.json", "{}"},
                         {"special_tokens_map.json", "{}"},
                         {"generation_config.json", R"({"top_k": 41})"},
                         {"chat_template.jinja", "Hi"},
                         {"additional_chat_templates/default.jinja", "Hi"},
                         {"additional_chat_templates/tool_use.jinja", "Hi"}};
  std::set<std::string> seen = {FingerprintOf(files_)};
  for (const auto& [name, contents] : changes) {
    Files changed = files_;
    changed[name] = contents;
    EXPECT_TRUE(seen.insert(FingerprintOf(changed)).second) << name;
  }
  for (const char* text : {"Hi", "Ho"}) {
    EXPECT_TRUE(seen.insert(FingerprintOf(files_, {.chat_template = text})).second);
  }
  EXPECT_TRUE(seen.insert(FingerprintOf(files_, {.max_context = 33})).second);
}

TEST(GivenTemplateTest, ReplacesTheFoldersTemplate) {
  const TempFolder folder;
  const auto engine = Engine::Create({.model = SaveFiles(folder.path()),
                                      .chat_template = "[{{ messages[0].content }}]",
                                      .backend = "cpu",
                                      .max_context = 32});
  EXPECT_EQ(engine.value()->Tokenize({.messages = {{"user", "B"}}}).value(),
            (std::vector<int32_t>{'[', 'B', ']'}));
}

TEST_F(FingerprintTest, ChangesWithTheNumericsAndIsEmptyWithoutThem) {
  EXPECT_NE(Fingerprint({}, 0, 64, {.numerics = "avx2"}),
            Fingerprint({}, 0, 64, {.numerics = "avx512"}));
  EXPECT_NE(Fingerprint({}, 0, 64, {.numerics = "avx2"}),
            Fingerprint({}, 0, 64,
                        {.numerics = "avx2", .rounding = {.kv_cache_type = KvCacheType::kFp8}}));
  EXPECT_EQ(Fingerprint({}, 0, 64, {}), "");
}

}  // namespace
}  // namespace reprise
