// The numbers read from GGUF files: decoded weights against the `gguf` package, and logits
// against transformers.
#include <bit>
#include <cmath>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "engine/checkpoint/gguf/parser.h"
#include "engine/checkpoint/packed/packed_tensors.h"
#include "engine/models/families.h"
#include "nlohmann/json.hpp"
#include "tests/checkpoint/gguf/files.h"
#include "tests/models/expect_parity.h"
#include "tests/models/parity_runner.h"
#include "tests/support/model_folder.h"
#include "tests/support/read_rows.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

PackedTensors TensorsOf(const std::string& path) {
  StoredTensors tensors({});
  EXPECT_OK(
      tensors.Add(StoredFile::Open(path).value(), gguf::Parse(Contents(path)).value().tensors));
  return PackedTensors(std::move(tensors), {Packing::kGguf});
}

// Of a vector or a matrix.
std::vector<float> Decoded(const PackedTensors& tensors, const std::string& name) {
  const std::vector<int64_t>& dimensions = tensors.stored().table().at(name).dimensions;
  const Shape shape = {dimensions.size() == 1 ? 1 : dimensions.front(), dimensions.back()};
  return AllValues(tensors.Find(name, shape).value());
}

// Compares the files' decoded tensors bit for bit, except that all NaNs count as equal. Returns the
// encodings in the first file.
std::set<Encoding> ExpectSameValues(const std::string& path, const std::string& f32_path) {
  const PackedTensors tensors = TensorsOf(path);
  const PackedTensors f32_tensors = TensorsOf(f32_path);
  std::set<Encoding> encodings;
  for (const auto& [name, tensor] : tensors.stored().table()) {
    EXPECT_EQ(f32_tensors.stored().table().at(name).type, "F32");
    const auto same = [](float a, float b) {
      return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) ||
             (std::isnan(a) && std::isnan(b));
    };
    EXPECT_TRUE(std::ranges::equal(Decoded(tensors, name), Decoded(f32_tensors, name), same))
        << name << " in " << tensor.type;
    encodings.insert(tensor.encoding.value());
  }
  return encodings;
}

TEST_F(GgufFilesTest, DecodersAgreeWithThePackageOnRandomBytes) {
  const std::string path = WriteRandomBlocks();
  std::set<Encoding> expected(kEncodings.begin(), kEncodings.end());
  for (const Encoding of_folders : {Encoding::kFp8, Encoding::kFp8Block, Encoding::kInt4G32,
                                    Encoding::kInt4G64, Encoding::kInt4G128}) {
    expected.erase(of_folders);
  }
  EXPECT_EQ(ExpectSameValues(path, Dequantize(path)), expected);
}

// The parity cases, written as GGUF files and read back. tests/models covers the schedules.
class GgufParityTest : public GgufFilesTest {
 protected:
  void Check(absl::StatusOr<ParityCase> parity_case) const {
    ASSERT_OK(parity_case);
    ASSERT_OK_AND_ASSIGN(parity_case->model, RecordFile(Write(parity_case->model)));
    for (const BackendUnderTest& backend : BackendsUnderTest()) {
      SCOPED_TRACE(backend.name);
      ExpectParityInOneRun(backend, *parity_case);
    }
  }

  // A hybrid's file is made from its folder, because neither holds the weights as the ops take
  // them.
  void CheckHybrid(const char* name, const char* layout) const {
    ASSERT_OK_AND_ASSIGN(ParityCase parity_case, ConfigCase(name));
    const ModelFolder folder(ConfigJsonOf(parity_case.model.config));
    folder.Save("model.safetensors", SafetensorsOfConfigCase(name).value());
    RunTool({"python3", "-B", SourcePath("tests/checkpoint/gguf/convert_hybrid.py"), folder.path(),
             Path("hybrid.gguf"), Cat(kGgufVocabulary), layout});
    ASSERT_OK_AND_ASSIGN(parity_case.model, RecordFile(Path("hybrid.gguf")));
    for (const BackendUnderTest& backend : BackendsUnderTest()) {
      SCOPED_TRACE(backend.name);
      ExpectParityInOneRun(backend, parity_case);
    }
  }
};

TEST_F(GgufParityTest, Qwen35) { CheckHybrid("qwen3_5", "usual"); }
TEST_F(GgufParityTest, Qwen35WithListedLayersAndMixedGates) { CheckHybrid("qwen3_5", "other"); }
TEST_F(GgufParityTest, Qwen35Moe) { CheckHybrid("qwen3_5_moe", "usual"); }
TEST_F(GgufParityTest, Qwen3Next) { CheckHybrid("qwen3_next", "usual"); }
TEST_F(GgufParityTest, Qwen3NextWithOneProjection) { CheckHybrid("qwen3_next", "other"); }
TEST_F(GgufParityTest, Qwen3) { Check(RandomQwen3Case()); }
TEST_F(GgufParityTest, LlamaWithPermutedRowsAndBiasesAndRopeFreqs) { Check(RandomLlamaCase()); }
TEST_F(GgufParityTest, Qwen2) { Check(ConfigCase("qwen2")); }
TEST_F(GgufParityTest, Llama3) { Check(ConfigCase("llama3")); }
TEST_F(GgufParityTest, LlamaWithLinearRope) { Check(ConfigCase("llama_linear")); }
TEST_F(GgufParityTest, Mistral) { Check(ConfigCase("mistral")); }
TEST_F(GgufParityTest, Qwen3Moe) { Check(ConfigCase("qwen3_moe")); }
TEST_F(GgufParityTest, Mixtral) { Check(ConfigCase("mixtral")); }
TEST_F(GgufParityTest, GraniteMoe) { Check(ConfigCase("granitemoe")); }
TEST_F(GgufParityTest, GptOss) { Check(ConfigCase("gpt_oss")); }
TEST_F(GgufParityTest, Gemma3) { Check(ConfigCase("gemma3")); }
TEST_F(GgufParityTest, Gemma4E) { Check(ConfigCase("gemma4_e")); }
TEST_F(GgufParityTest, Gemma4Moe) { Check(ConfigCase("gemma4_moe")); }
TEST_F(GgufParityTest, Qwen3WithYarn) { Check(ConfigCase("qwen3_yarn")); }

// A parity case whose expected logits are those that `reference` gives for `model`.
ParityCase ReferenceCase(const RecordedModel& model) {
  // Takes the place of transformers' relative error in BF16, from which the tolerance is scaled.
  // Activations of 8 bits add about 0.5% at each of 29 matmuls, and the errors are independent.
  constexpr double kErrorWith8Bits = 0.03;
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
    for (const float logit : row) probe.bf16_squared_error += std::pow(kErrorWith8Bits * logit, 2);
  }
  return result;
}

// llama.cpp's converter copies attention_factor, or else attn_factor, to yarn_attn_factor.
TEST_F(GgufFilesTest, YarnsAttentionFactorGivesTheFoldersLogits) {
  struct Case {
    const char* setting;
    double value;
    bool has_extrapolation_factor;
    bool is_ambiguous;
  };
  const Case cases[] = {{"attn_factor", 0.878, false, false},
                        {"attn_factor", 0.8782488562869419, false, false},
                        {"attn_factor", 0.7, false, true},
                        {"attn_factor", 1.0, true, true},
                        {"attention_factor", 1.138629436111989, false, false},
                        {"attention_factor", 1.0, false, true},
                        {"attention_factor", 1.25, false, true}};
  const RecordedModel weights = RandomModel("qwen3", 2, 128);
  std::map<std::string, std::string> variants;
  for (const Case& c : cases) {
    variants[Cat(&c - cases)] =
        Cat(R"("keys": {"qwen3.rope.scaling.type": "yarn", "qwen3.rope.scaling.factor": 4.0,)",
            c.has_extrapolation_factor ? R"("qwen3.rope.scaling.yarn_ext_factor": 1.0,)" : "",
            R"("qwen3.rope.scaling.yarn_attn_factor": )", absl::StrFormat("%.16f", c.value), "}");
  }
  WriteVariants(weights, variants);
  const std::vector<BackendUnderTest> backends = BackendsUnderTest();
  const auto reference = std::ranges::find(backends, "reference", &BackendUnderTest::name);

  for (const Case& c : cases) {
    SCOPED_TRACE(Cat(c.setting, " ", c.value));
    nlohmann::json config = nlohmann::json::parse(ConfigJsonOf(weights.config));
    config["rope_scaling"] = {{"rope_type", "yarn"}, {"factor", 4.0}, {c.setting, c.value}};
    const ModelFolder folder(config.dump());
    ASSERT_OK_AND_ASSIGN(const Configs configs, ReadConfigs(FamilyFormats(), folder.path()));
    ParityCase parity_case = ReferenceCase(RandomModel(configs.model));
    const std::string file = Path(Cat(&c - cases));
    ASSERT_OK_AND_ASSIGN(parity_case.model, RecordFile(file));
    ExpectParity(*reference, /*eager=*/false, parity_case);
    EXPECT_EQ(OpenCheckpoint(FamilyFormats(), file).value().warnings.size(),
              c.is_ambiguous ? 1 : 0);
  }
}

// One of llama-quantize's recipes, which may give different tensors different encodings.
struct Mix {
  const char* type;  // As llama-quantize takes it.
  const char* architecture;
  std::set<Encoding>
      down_encodings;  // Of the layers' down projections. Up projections have `type`'s own.

  friend void PrintTo(const Mix& mix, std::ostream* out) { *out << mix.type; }
};

class GgufMixTest : public GgufFilesTest, public testing::WithParamInterface<Mix> {};

// The expected logits come from `reference` on a copy that the `gguf` package has decoded to F32.
// GgufParityTest shows that `reference` is right for float files.
TEST_P(GgufMixTest, GivesTheLogitsOfTheWeightsThatThePackageDecodes) {
  const Mix& mix = GetParam();
  const std::string path = Quantize(Write(RandomModel(mix.architecture, 4, 256)), mix.type);
  const std::string f32_path = Dequantize(path);
  ExpectSameValues(path, f32_path);

  ParityCase parity_case = ReferenceCase(RecordFile(f32_path).value());
  ASSERT_OK_AND_ASSIGN(parity_case.model, RecordFile(path));
  std::set<Encoding> encodings;
  for (const auto& [name, weight] : parity_case.model.weights) {
    if (name.ends_with("down_proj.weight")) encodings.insert(weight.loaded_encoding());
  }
  EXPECT_EQ(encodings, mix.down_encodings);
  const Weight& up = parity_case.model.weights.at("model.layers.1.mlp.up_proj.weight");
  EXPECT_TRUE(absl::AsciiStrToLower(mix.type).starts_with(EncodingName(up.loaded_encoding())));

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
                                         Mix{"Q3_K_M", "qwen3", {Encoding::kQ4_K}},
                                         Mix{"Q2_K", "llama", {Encoding::kQ3_K}},
                                         Mix{"IQ4_NL", "qwen2", {Encoding::kIq4_Nl}},
                                         Mix{"IQ4_XS", "qwen3", {Encoding::kIq4_Xs}},
                                         Mix{"Q8_0", "qwen2", {Encoding::kQ8_0}},
                                         Mix{"Q4_0", "llama", {Encoding::kQ4_0}},
                                         Mix{"Q4_1", "qwen3", {Encoding::kQ4_1}},
                                         Mix{"Q5_0", "qwen2", {Encoding::kQ5_0}},
                                         Mix{"Q5_1", "llama", {Encoding::kQ5_1}}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
