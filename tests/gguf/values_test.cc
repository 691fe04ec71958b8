// The numbers that come of GGUF files: decoded weights against the `gguf` package, and logits
// against transformers.
#include <bit>
#include <cmath>
#include <set>

#include "engine/checkpoint/gguf/parser.h"
#include "tests/gguf/files.h"
#include "tests/models/expect_parity.h"
#include "tests/models/parity_runner.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

std::vector<float> Decoded(const std::string& file, const StoredTensor& tensor) {
  int64_t count = 1;
  for (const int64_t dimension : tensor.dimensions) count *= dimension;
  std::vector<float> values(count);
  Decode(tensor.encoding.value(), reinterpret_cast<const std::byte*>(&file[tensor.offset]), values);
  return values;
}

// Bit for bit, but for which NaN a NaN is. Gives the encodings that it has compared.
std::set<Encoding> ExpectSameValues(const std::string& path, const std::string& f32_path) {
  const std::string file = Contents(path);
  const std::string f32_file = Contents(f32_path);
  const TensorTable tensors = gguf::Parse(file).value().tensors;
  const TensorTable f32_tensors = gguf::Parse(f32_file).value().tensors;
  std::set<Encoding> encodings;
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(f32_tensors.at(name).type, "F32");
    const auto same = [](float a, float b) {
      return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) ||
             (std::isnan(a) && std::isnan(b));
    };
    EXPECT_TRUE(
        std::ranges::equal(Decoded(file, tensor), Decoded(f32_file, f32_tensors.at(name)), same))
        << name << " in " << tensor.type;
    encodings.insert(tensor.encoding.value());
  }
  return encodings;
}

TEST_F(GgufFilesTest, DecodersAgreeWithThePackageOnRandomBytes) {
  const std::string path = WriteRandomBlocks();
  EXPECT_EQ(ExpectSameValues(path, Dequantize(path)).size(), kEncodings.size());
}

class GgufParityTest : public GgufFilesTest {
 protected:
  void Check(absl::StatusOr<ParityCase> parity_case) const {
    ASSERT_OK(parity_case);
    ASSERT_OK_AND_ASSIGN(parity_case->model, RecordFile(Write(parity_case->model)));
    for (const BackendUnderTest& backend : BackendsUnderTest()) {
      SCOPED_TRACE(backend.name);
      ExpectParity(backend, /*eager=*/false, *parity_case);
    }
  }
};

TEST_F(GgufParityTest, Qwen3) { Check(RandomQwen3Case()); }
TEST_F(GgufParityTest, LlamaWithPermutedRowsAndBiasesAndRopeFreqs) { Check(RandomLlamaCase()); }
TEST_F(GgufParityTest, Qwen2) { Check(FamilyCase("qwen2")); }
TEST_F(GgufParityTest, Llama3) { Check(FamilyCase("llama3")); }
TEST_F(GgufParityTest, Mistral) { Check(FamilyCase("mistral")); }
TEST_F(GgufParityTest, Qwen3WithYarn) { Check(FamilyCase("qwen3_yarn")); }

// What `reference` gives for `model`, with room for a relative RMS error of `allowed`.
ParityCase ReferenceCase(const RecordedModel& model, double allowed) {
  constexpr int kLength = 20;
  ParityCase result{model, kGgufVocabulary};
  ExpectedLogits::Sequence& sequence = result.expected.sequences.emplace_back();
  for (int i = 0; i < kLength; ++i) {
    sequence.tokens.push_back(i * 29 % kGgufVocabulary);
    if (i >= kLength - ExpectedLogits::kDecodeSteps) sequence.probes[i] = {};
  }
  const std::vector<BackendUnderTest> backends = BackendsUnderTest();
  const auto reference = std::ranges::find(backends, "reference", &BackendUnderTest::name);
  ParityRunner runner = ParityRunner::Create(*reference, false, result).value();
  EXPECT_OK(runner.Run({{{0, kLength}}}));
  for (const auto& [place, row] : runner.logits()) {
    ExpectedLogits::Probe& probe = sequence.probes[place.second];
    probe.logits.assign(row.begin(), row.end());
    for (const float logit : row) probe.bf16_squared_error += std::pow(allowed * logit, 2);
  }
  return result;
}

struct Mix {
  const char* type;  // As llama-quantize takes it.
  const char* architecture;
  std::set<Encoding> down_encodings;  // Of the layers' down projections.

  friend void PrintTo(const Mix& mix, std::ostream* out) { *out << mix.type; }
};

class GgufMixTest : public GgufFilesTest, public testing::WithParamInterface<Mix> {};

// The package decodes the file to F32, and for such files the tests above vouch for `reference`.
TEST_P(GgufMixTest, GivesTheLogitsOfTheWeightsThatThePackageDecodes) {
  // Activations of 8 bits add about 0.5% at each of 29 matmuls, and the errors are independent.
  constexpr double kAllowed = 0.03;
  const Mix& mix = GetParam();
  const std::string path =
      Quantize(Write(RandomModel(SmallConfig(mix.architecture, 4, 256))), mix.type);
  const std::string f32_path = Dequantize(path);
  ExpectSameValues(path, f32_path);

  ParityCase parity_case = ReferenceCase(RecordFile(f32_path).value(), kAllowed);
  ASSERT_OK_AND_ASSIGN(parity_case.model, RecordFile(path));
  std::set<Encoding> encodings;
  for (const auto& [name, weight] : parity_case.model.weights) {
    if (name.ends_with("down_proj.weight")) encodings.insert(weight.loaded_encoding());
  }
  EXPECT_EQ(encodings, mix.down_encodings);

  for (const BackendUnderTest& under_test : BackendsUnderTest()) {
    SCOPED_TRACE(under_test.name);
    ExpectParity(under_test, /*eager=*/false, parity_case);
    ASSERT_OK_AND_ASSIGN(const auto backend, under_test.create({}));
    ASSERT_OK_AND_ASSIGN(const auto model,
                         Model::Load(*backend, parity_case.model, {.kv_cache_tokens = 256}));
    EXPECT_EQ(model->counters().layer_recordings, 1);
    // Weights stay quantised, in no more than the file's bytes and a back end's padding.
    EXPECT_LT(model->memory().weights, 1.1 * std::filesystem::file_size(path));
  }
}

INSTANTIATE_TEST_SUITE_P(LlamaQuantize, GgufMixTest,
                         testing::Values(Mix{"Q4_K_M", "llama", {Encoding::kQ4_K, Encoding::kQ6_K}},
                                         Mix{"Q5_K_M", "qwen3", {Encoding::kQ5_K, Encoding::kQ6_K}},
                                         Mix{"Q8_0", "qwen2", {Encoding::kQ8_0}},
                                         Mix{"Q4_0", "llama", {Encoding::kQ4_0}},
                                         Mix{"Q4_1", "qwen3", {Encoding::kQ4_1}},
                                         Mix{"Q5_0", "qwen2", {Encoding::kQ5_0}},
                                         Mix{"Q5_1", "llama", {Encoding::kQ5_1}}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
