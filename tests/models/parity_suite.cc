// Small models with random weights against Hugging Face transformers, on every back end under test.
#include <algorithm>
#include <cmath>
#include <functional>
#include <iostream>
#include <string>
#include <tuple>
#include <utility>

#include "engine/checkpoint/weight_views.h"
#include "engine/models/rope.h"
#include "gtest/gtest.h"
#include "kernels/encodings/float16.h"
#include "tests/models/expect_parity.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

// One test for each file in configs/, on each back end. The back end's name comes first in a
// test's name, because scripts/gpu-check selects by it.
using ConfigParityTest = testing::TestWithParam<std::tuple<std::string, BackendUnderTest>>;

std::string NameOfCase(const testing::TestParamInfo<ConfigParityTest::ParamType>& test) {
  return Cat(std::get<1>(test.param).name, "_", std::get<0>(test.param));
}

TEST_P(ConfigParityTest, MatchesTransformers) {
  const auto& [name, backend] = GetParam();
  ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, ConfigCase(name));
  ExpectParity(backend, /*eager=*/false, parity_case);
}

INSTANTIATE_TEST_SUITE_P(Backends, ConfigParityTest,
                         testing::Combine(testing::ValuesIn(ConfigCaseNames()),
                                          testing::ValuesIn(BackendsUnderTest())),
                         NameOfCase);

// The same for each folder in quantized/. transformers ran the weights that the tool decoded.
using QuantizedParityTest = ConfigParityTest;

TEST_P(QuantizedParityTest, MatchesTransformers) {
  const auto& [name, backend] = GetParam();
  ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, QuantizedCase(name));
  // Conformance covers each encoding's invariance, so one model with column orders is enough here.
  if (name == "gptq_ordered") {
    ExpectParity(backend, /*eager=*/false, parity_case);
  } else {
    ExpectParityInOneRun(backend, parity_case);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, QuantizedParityTest,
                         testing::Combine(testing::ValuesIn(QuantizedCaseNames()),
                                          testing::ValuesIn(BackendsUnderTest())),
                         NameOfCase);

using EagerParityTest = testing::TestWithParam<BackendUnderTest>;

// The Llama model has biases and the Qwen3 model has per-head norms, so together they have every
// op.
TEST_P(EagerParityTest, Llama) {
  ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, RandomLlamaCase());
  ExpectParity(GetParam(), /*eager=*/true, parity_case);
}

TEST_P(EagerParityTest, Qwen3) {
  ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, ConfigCase("qwen3_yarn"));
  ExpectParity(GetParam(), /*eager=*/true, parity_case);
}

std::vector<BackendUnderTest> BackendsThatFuse() {
  std::vector<BackendUnderTest> backends = BackendsUnderTest();
  std::erase_if(backends, std::not_fn(HasFusedForm));
  return backends;
}

INSTANTIATE_TEST_SUITE_P(Backends, EagerParityTest, testing::ValuesIn(BackendsThatFuse()),
                         testing::PrintToStringParamName());

class ParityTest : public testing::TestWithParam<BackendUnderTest> {
 protected:
  // Prefills the short second sequence of a model with a planted fault.
  static void ExpectCaught(const ParityCase& faulty) {
    ASSERT_OK_AND_ASSIGN(ParityRunner runner, ParityRunner::Create(GetParam(), false, faulty));
    ASSERT_OK(runner.Run({{{1, static_cast<int>(faulty.expected.sequences[1].tokens.size())}}}));
    const ParityErrors errors = PrintErrors(runner);
    EXPECT_GT(errors.found, errors.allowed);
  }
};

TEST_P(ParityTest, LlamaInF16WithBiases) {
  ASSERT_OK_AND_ASSIGN(const ParityCase parity_case, RandomLlamaCase());
  ExpectParity(GetParam(), /*eager=*/false, parity_case);
}

// The matrix with each value rounded to BF16, in the encoding that it had.
WeightSource RoundedToBf16(const WeightSource& matrix) {
  const auto read = [matrix](int64_t first_row, int64_t rows, std::byte* out) {
    RETURN_IF_ERROR(matrix.read(first_row, rows, out));
    std::vector<float> values(rows * matrix.shape.width);
    Decode(matrix.encoding, out, values);
    for (float& value : values) value = Bf16ToFloat(FloatToBf16(value));
    Encode(matrix.encoding, values, out);
    return absl::OkStatus();
  };
  return {matrix.shape, matrix.encoding, read};
}

// Float weights must keep their precision, and the tolerance is tight enough to tell.
TEST_P(ParityTest, FailsIfF16WeightsAreRoundedToBf16) {
  ASSERT_OK_AND_ASSIGN(ParityCase faulty, RandomLlamaCase());
  for (auto& [name, weight] : faulty.model.weights) {
    if (weight.kind == SlotKind::kMatrix) weight.source = RoundedToBf16(weight.source);
  }
  ExpectCaught(faulty);
}

ConfigEdit Setting(const char* key, double value) {
  return [=](ModelConfig& config) { config.family_settings.at(key) = value; };
}

TEST_P(ParityTest, FailsIfTwoExpertsAreSwapped) {
  ASSERT_OK_AND_ASSIGN(ParityCase faulty, ConfigCase("qwen3_moe"));
  for (auto& [name, weight] : faulty.model.weights) {
    if (!name.starts_with("model.layers.2.mlp.experts.")) continue;
    const WeightSource right = weight.source;
    const int64_t each = right.shape.rows / faulty.model.config.experts.count;
    weight.source.read = [=](int64_t first_row, int64_t rows, std::byte* out) {
      for (int64_t row = first_row; row < first_row + rows; ++row, out += right.row_bytes()) {
        RETURN_IF_ERROR(right.read(row < 2 * each ? (row + each) % (2 * each) : row, 1, out));
      }
      return absl::OkStatus();
    };
  }
  ExpectCaught(faulty);
}

TEST_P(ParityTest, FailsIfOneLayersSinksAreDropped) {
  ASSERT_OK_AND_ASSIGN(ParityCase faulty, ConfigCase("gpt_oss"));
  for (Op& op : faulty.model.graphs[2].ops) {
    if (auto* attention = std::get_if<op::Attention>(&op)) attention->sinks.reset();
  }
  ExpectCaught(faulty);
}

TEST_P(ParityTest, FailsIfALayerSharesTheWrongPool) {
  ASSERT_OK_AND_ASSIGN(ParityCase faulty, ConfigCase("gemma4_e"));
  ASSERT_EQ(std::exchange(faulty.model.parts[4].kv_pool, 0), 1);
  ExpectCaught(faulty);
}

TEST_P(ParityTest, FailsIfOneMatrixLosesItsColumnOrder) {
  ASSERT_OK_AND_ASSIGN(ParityCase faulty, QuantizedCase("gptq_ordered"));
  faulty.model.weights.at("model.layers.0.mlp.experts.down_proj.weight.order").source =
      UnchangedOrder(faulty.model.config.experts.mlp_size, faulty.model.config.experts.count);
  ExpectCaught(faulty);
}

// Each file in configs/ is there for some feature. Its comparison must fail without that feature.
TEST_P(ParityTest, FailsWithoutTheFeatureThatAConfigTests) {
  const std::tuple<const char*, const char*, ConfigEdit> faults[] = {
      {"qwen2", "no bias", [](ModelConfig& c) { c.architecture = "mistral"; }},
      {"qwen2", "the window that is switched off", [](ModelConfig& c) { c.sliding_window = 8; }},
      {"llama3", "plain RoPE", [](ModelConfig& c) { c.rope.llama3.reset(); }},
      {"llama_linear", "plain RoPE", [](ModelConfig& c) { c.rope.linear_factor = 1; }},
      {"mistral", "no window", [](ModelConfig& c) { c.sliding_window = 0; }},
      {"mistral", "a window one too wide", [](ModelConfig& c) { ++c.sliding_window; }},
      {"qwen3_yarn", "plain frequencies", [](ModelConfig& c) { c.rope.yarn.value().factor = 1; }},
      {"qwen3_yarn", "plain attention",
       [](ModelConfig& c) { c.rope.yarn.value().attention_factor = 1; }},
      {"qwen3_moe", "an expert too few", [](ModelConfig& c) { --c.experts.chosen; }},
      {"qwen3_moe_unnormalized", "normalised", [](ModelConfig& c) { c.experts.normalize = true; }},
      {"mixtral", "no normalising", [](ModelConfig& c) { c.experts.normalize = false; }},
      {"granitemoe", "plain attention", Setting("attention_multiplier", 0.125)},
      {"granitemoe", "plain embeddings", Setting("embedding_multiplier", 1)},
      {"granitemoe", "plain logits", Setting("logits_scaling", 1)},
      {"granitemoe", "plain residuals", Setting("residual_multiplier", 1)},
      {"gpt_oss", "a window one too wide", [](ModelConfig& c) { ++c.sliding_window; }},
      {"gpt_oss", "every layer sliding", [](ModelConfig& c) { c.full_layers.clear(); }},
      {"gpt_oss", "no clamp", Setting("swiglu_limit", 1000)},
      {"gemma3_text", "plain attention", Setting("query_pre_attn_scalar", 64)},
      {"gemma3_text", "no soft cap", Setting("final_logit_softcapping", 0)},
      {"gemma3_text", "one RoPE", [](ModelConfig& c) { c.sliding_heads.value().rope = c.rope; }},
      {"gemma4_moe", "a window one too wide", [](ModelConfig& c) { ++c.sliding_window; }},
      {"gemma4_moe", "whole heads rotated", [](ModelConfig& c) { c.rope.rotated_share = 1; }},
      {"gemma4_e", "no embeddings for layers", Setting("hidden_size_per_layer_input", 0)},
      {"qwen3_5", "heads in turns", [](ModelConfig& c) { c.delta_net.value().take_turns = true; }},
      {"qwen3_5", "a wider RoPE", [](ModelConfig& c) { c.rope.rotated_size *= 2; }},
      {"qwen3_5_moe", "no YaRN", [](ModelConfig& c) { c.rope.yarn.reset(); }},
      {"qwen3_next", "no shared expert", [](ModelConfig& c) { c.experts.shared_mlp_size = 0; }},
  };
  for (const auto& [name, fault, edit] : faults) {
    SCOPED_TRACE(Cat(name, " with ", fault));
    std::cout << name << " with " << fault << ": ";
    ASSERT_OK_AND_ASSIGN(const ParityCase faulty, ConfigCase(name, edit));
    ExpectCaught(faulty);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, ParityTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

// The matrix that rotates each KV head by RoPE's angles for one position.
WeightSource OnePositionRotation(const ModelConfig& config) {
  const int half = config.head_size / 2;
  const int width = config.kv_heads * config.head_size;
  const std::vector<float> angles = RopeFrequencies(config.rope, config.head_size);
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

// Inserts OnePositionRotation between each layer's RoPE and its KV write. Queries are unchanged.
void RotateKeysOnePositionOff(RecordedModel& model) {
  const WeightSource rotation = OnePositionRotation(model.config);
  Graph& graph = model.graphs[1];
  const auto matrix = static_cast<SlotId>(graph.slots.size());
  graph.slots.push_back({"rotation", SlotKind::kMatrix, Extent::kFixed, rotation.shape});
  const auto rotated = static_cast<SlotId>(graph.slots.size());
  graph.slots.push_back({"rotated", SlotKind::kScratch, Extent::kBatch, {0, rotation.shape.width}});
  const auto write = std::ranges::find_if(
      graph.ops, [](const Op& op) { return std::holds_alternative<op::KvWrite>(op); });
  const SlotId key = std::exchange(std::get<op::KvWrite>(*write).key, rotated);
  graph.ops.insert(write, op::Linear{key, matrix, std::nullopt, rotated});
  for (int layer = 0; layer < model.config.layers; ++layer) {
    model.weights[model.TensorName({1, layer}, matrix)] = {SlotKind::kMatrix, rotation};
  }
}

// The comparison must catch a fault even in the 40-layer model, whose tolerance is the widest.
// These tests run only its two short sequences: 1, of 23 tokens, and 2, of 17.
class PlantedFaultTest : public testing::TestWithParam<BackendUnderTest> {
 protected:
  void SetUp() override { ASSERT_OK_AND_ASSIGN(case_, RandomQwen3Case()); }

  absl::StatusOr<ParityRunner> RunSequence2() const {
    ASSIGN_OR_RETURN(ParityRunner runner, ParityRunner::Create(GetParam(), false, case_));
    RETURN_IF_ERROR(runner.Run({{{2, 17}}}));
    return runner;
  }

  static bool IsWithinTolerance(const ParityRunner& runner) {
    const ParityErrors errors = PrintErrors(runner);
    EXPECT_TRUE(std::isfinite(errors.found));
    return errors.found < errors.allowed;
  }

  ParityCase case_;
};

// Makes the same runs as the tests below.
TEST_P(PlantedFaultTest, NoFaultPasses) {
  ASSERT_OK_AND_ASSIGN(ParityRunner runner, RunSequence2());
  EXPECT_TRUE(IsWithinTolerance(runner));
  ASSERT_OK(runner.Run({{{1, 22}}, {{1, 1}}}));
  EXPECT_TRUE(IsWithinTolerance(runner));
}

TEST_P(PlantedFaultTest, SwappedNormsFail) {
  std::swap(case_.model.weights.at("model.layers.20.post_attention_layernorm.weight"),
            case_.model.weights.at("model.layers.21.post_attention_layernorm.weight"));
  ASSERT_OK_AND_ASSIGN(const ParityRunner runner, RunSequence2());
  EXPECT_FALSE(IsWithinTolerance(runner));
}

TEST_P(PlantedFaultTest, KeysRotatedOnePositionOffFail) {
  RotateKeysOnePositionOff(case_.model);
  ASSERT_OK_AND_ASSIGN(const ParityRunner runner, RunSequence2());
  EXPECT_FALSE(IsWithinTolerance(runner));
}

TEST_P(PlantedFaultTest, MisroutedPageFails) {
  ASSERT_OK_AND_ASSIGN(ParityRunner runner, RunSequence2());
  ASSERT_OK(runner.Run({{{1, 22}}}));
  runner.page_table(1)[0] = runner.page_table(2)[0];
  ASSERT_OK(runner.Run({{{1, 1}}}));
  EXPECT_FALSE(IsWithinTolerance(runner));
}

INSTANTIATE_TEST_SUITE_P(Backends, PlantedFaultTest, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
