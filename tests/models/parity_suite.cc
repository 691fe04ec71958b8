// Whole models against Hugging Face transformers, on every back end under test.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <tuple>
#include <utility>

#include "engine/models/rope.h"
#include "gtest/gtest.h"
#include "tests/models/expect_parity.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

class ParityTest : public testing::TestWithParam<BackendUnderTest> {
 protected:
  static void Check(const absl::StatusOr<ParityCase>& parity_case, bool eager) {
    ASSERT_OK(parity_case);
    ExpectParity(GetParam(), eager, *parity_case);
  }
};

TEST_P(ParityTest, Qwen3Fused) { Check(RandomQwen3Case(), false); }
TEST_P(ParityTest, Qwen3Eager) { Check(RandomQwen3Case(), true); }
TEST_P(ParityTest, LlamaFused) { Check(RandomLlamaCase(), false); }
TEST_P(ParityTest, LlamaEager) { Check(RandomLlamaCase(), true); }
TEST_P(ParityTest, Qwen2) { Check(FamilyCase("qwen2"), false); }
TEST_P(ParityTest, Llama3) { Check(FamilyCase("llama3"), false); }
TEST_P(ParityTest, LlamaWithLinearRope) { Check(FamilyCase("llama_linear"), false); }
TEST_P(ParityTest, Mistral) { Check(FamilyCase("mistral"), false); }
TEST_P(ParityTest, Qwen3WithYarn) { Check(FamilyCase("qwen3_yarn"), false); }

// Each of those five fails without what sets it apart.
TEST_P(ParityTest, FailsWithoutItsFamilysFeature) {
  const std::tuple<const char*, const char*, ConfigEdit> faults[] = {
      {"qwen2", "no bias", [](ModelConfig& c) { c.architecture = "mistral"; }},
      {"qwen2", "the window that is switched off", [](ModelConfig& c) { c.sliding_window = 8; }},
      {"llama3", "plain RoPE", [](ModelConfig& c) { c.rope_scaling.reset(); }},
      {"llama_linear", "plain RoPE", [](ModelConfig& c) { c.linear_rope_factor = 1; }},
      {"mistral", "no window", [](ModelConfig& c) { c.sliding_window = 0; }},
      {"mistral", "a window one too wide", [](ModelConfig& c) { ++c.sliding_window; }},
      {"qwen3_yarn", "plain frequencies", [](ModelConfig& c) { c.yarn.value().factor = 1; }},
      {"qwen3_yarn", "plain attention",
       [](ModelConfig& c) { c.yarn.value().attention_factor = 1; }},
  };
  for (const auto& [name, fault, edit] : faults) {
    std::cout << name << " with " << fault << ": ";
    ASSERT_OK_AND_ASSIGN(const ParityCase faulty, FamilyCase(name, edit));
    ASSERT_OK_AND_ASSIGN(ParityRunner runner, ParityRunner::Create(GetParam(), false, faulty));
    ASSERT_OK(runner.Run({{{1, static_cast<int>(faulty.expected.sequences[1].tokens.size())}}}));
    const ParityErrors errors = Report(runner);
    EXPECT_GT(errors.found, errors.allowed) << name << " with " << fault;
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, ParityTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

// The matrix that turns each KV head as RoPE does for one position.
absl::StatusOr<WeightSource> OnePositionTurn(const ModelConfig& config) {
  const int half = config.head_size / 2;
  const int width = config.kv_heads * config.head_size;
  std::vector<float> angles(half);
  RETURN_IF_ERROR(RopeFrequencies(config).read(0, 1, reinterpret_cast<std::byte*>(angles.data())));
  std::vector<float> matrix(width * width);
  for (int row = 0; row < width; ++row) {
    const int direction = row % config.head_size < half ? 1 : -1;
    matrix[row * width + row] = std::cos(angles[row % half]);
    matrix[row * width + row + direction * half] = -direction * std::sin(angles[row % half]);
  }
  const auto read = [=](int64_t first_row, int64_t rows, std::byte* out) {
    Encode(Encoding::kF16, std::span(matrix).subspan(first_row * width, rows * width), out);
    return absl::OkStatus();
  };
  return WeightSource{{width, width}, Encoding::kF16, read};
}

// Puts that matrix between each layer's RoPE and its KV write. The queries stay as they are.
absl::Status RotateKeysOnePositionOff(RecordedModel& model) {
  ASSIGN_OR_RETURN(const WeightSource turn, OnePositionTurn(model.config));
  Graph& graph = model.graphs[RecordedModel::kLayer];
  const auto matrix = static_cast<SlotId>(graph.slots.size());
  graph.slots.push_back({"turn", SlotKind::kMatrix, Extent::kFixed, turn.shape});
  const auto turned = static_cast<SlotId>(graph.slots.size());
  graph.slots.push_back({"turned", SlotKind::kScratch, Extent::kBatch, {0, turn.shape.width}});
  const auto write = std::ranges::find_if(
      graph.ops, [](const Op& op) { return std::holds_alternative<op::KvWrite>(op); });
  const SlotId key = std::exchange(std::get<op::KvWrite>(*write).key, turned);
  graph.ops.insert(write, op::Linear{key, matrix, std::nullopt, turned});
  for (int layer = 0; layer < model.config.layers; ++layer) {
    model.weights[model.TensorName(RecordedModel::kLayer, layer, matrix)] = {SlotKind::kMatrix,
                                                                             turn};
  }
  return absl::OkStatus();
}

// The comparison must be able to fail. These run the 40-layer model's two short sequences.
class PlantedFaultTest : public testing::TestWithParam<BackendUnderTest> {
 protected:
  void SetUp() override { ASSERT_OK_AND_ASSIGN(case_, RandomQwen3Case()); }

  void ExpectPasses(bool passes, bool misroute_page = false) const {
    ASSERT_OK_AND_ASSIGN(ParityRunner runner, ParityRunner::Create(GetParam(), false, case_));
    ASSERT_OK(runner.Run({{{1, 22}, {2, 17}}}));
    if (misroute_page) runner.page_table(1)[0] = runner.page_table(2)[0];
    ASSERT_OK(runner.Run({{{1, 1}}}));
    const ParityErrors errors = Report(runner);
    ASSERT_TRUE(std::isfinite(errors.found));
    EXPECT_EQ(errors.found < errors.allowed, passes);
  }

  ParityCase case_;
};

TEST_P(PlantedFaultTest, NoFaultPasses) { ExpectPasses(true); }

TEST_P(PlantedFaultTest, SwappedNormsFail) {
  std::swap(case_.model.weights.at("model.layers.20.post_attention_layernorm.weight"),
            case_.model.weights.at("model.layers.21.post_attention_layernorm.weight"));
  ExpectPasses(false);
}

TEST_P(PlantedFaultTest, KeysRotatedOnePositionOffFail) {
  ASSERT_OK(RotateKeysOnePositionOff(case_.model));
  ExpectPasses(false);
}

TEST_P(PlantedFaultTest, MisroutedPageFails) { ExpectPasses(false, /*misroute_page=*/true); }

INSTANTIATE_TEST_SUITE_P(Backends, PlantedFaultTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
