// Models with experts: every way in which files store them, and their settings.
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/checkpoint/gguf/weights.h"
#include "engine/checkpoint/quantized.h"
#include "engine/checkpoint/random.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/weight_views.h"
#include "engine/models/families.h"
#include "gmock/gmock.h"
#include "tests/support/model_folder.h"
#include "tests/support/small_config.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using testing::ElementsAre;

// Two experts of two rows, each of one value. A value's digits are its projection (gate 1, up 2,
// down 3), its expert and its row.
struct Tensor {
  std::vector<int> dimensions;
  std::vector<float> values;
  const char* type = "F32";
};
using Tensors = std::map<std::string, Tensor>;

Tensors TensorEach(const std::string& gate, const std::string& up, const std::string& down) {
  Tensors tensors;
  float first = 100;
  for (const std::string& name : {gate, up, down}) {
    tensors[absl::StrReplaceAll(name, {{"N", "0"}})] = {{2, 1}, {first, first + 1}};
    tensors[absl::StrReplaceAll(name, {{"N", "1"}})] = {{2, 1}, {first + 10, first + 11}};
    first += 100;
  }
  return tensors;
}

Tensors GateAndUpJoined(const std::string& gate_up, const std::string& down) {
  return {{gate_up, {{2, 4, 1}, {100, 101, 200, 201, 110, 111, 210, 211}}},
          {down, {{2, 2, 1}, {300, 301, 310, 311}}}};
}

std::string ConfigJson(const std::string& family, const std::string& more = "") {
  return Cat(R"({"model_type": ")", family, R"(", "num_hidden_layers": 4, "hidden_size": 2,
      "intermediate_size": 2, "moe_intermediate_size": 2, "num_attention_heads": 1, "vocab_size": 4,
      "max_position_embeddings": 64, "num_local_experts": 2, "num_experts_per_tok": 1)",
             more, "}");
}

void SaveLayer(const ModelFolder& folder, const Tensors& tensors) {
  std::vector<std::string> entries;
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const size_t start = data.size();
    data.append(reinterpret_cast<const char*>(tensor.values.data()), 4 * tensor.values.size());
    entries.push_back(Cat("\"model.layers.0.", name, R"(": {"dtype": ")", tensor.type,
                          R"(", "shape": [)", absl::StrJoin(tensor.dimensions, ","),
                          R"(], "data_offsets": [)", start, ",", data.size(), "]}"));
  }
  const std::string header = Cat("{", absl::StrJoin(entries, ","), "}");
  const uint64_t length = header.size();
  folder.Save("model.safetensors",
              std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data);
}

// Reads from the middle of one expert into the next.
void ExpectStacks(const TensorFinder& find) {
  float first = 100;
  for (const char* name : {kExpertGatesTensor, kExpertUpsTensor, kExpertDownsTensor}) {
    ASSERT_OK_AND_ASSIGN(const WeightSource source, find(Cat("model.layers.0.", name), {4, 1}));
    std::vector<float> values(3);
    ASSERT_OK(source.read(1, 3, reinterpret_cast<std::byte*>(values.data())));
    EXPECT_THAT(values, ElementsAre(first + 1, first + 10, first + 11)) << name;
    first += 100;
  }
}

TEST(ExpertsTest, AFolderMayHaveThemOneByOneOrJoined) {
  const Tensors as_modules = GateAndUpJoined("mlp.experts.gate_up_proj", "mlp.experts.down_proj");
  const std::pair<const char*, Tensors> cases[] = {
      {"qwen3_moe", TensorEach("mlp.experts.N.gate_proj.weight", "mlp.experts.N.up_proj.weight",
                               "mlp.experts.N.down_proj.weight")},
      {"qwen3_moe", as_modules},
      {"mixtral",
       TensorEach("block_sparse_moe.experts.N.w1.weight", "block_sparse_moe.experts.N.w3.weight",
                  "block_sparse_moe.experts.N.w2.weight")},
      {"mixtral", as_modules},
      {"granitemoe", GateAndUpJoined("block_sparse_moe.input_linear.weight",
                                     "block_sparse_moe.output_linear.weight")},
      {"granitemoe", GateAndUpJoined("block_sparse_moe.experts.gate_up_proj",
                                     "block_sparse_moe.experts.down_proj")}};
  for (const auto& [family, tensors] : cases) {
    SCOPED_TRACE(Cat(family, ": ", tensors.begin()->first));
    const ModelFolder folder(ConfigJson(family));
    SaveLayer(folder, tensors);
    ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                         OpenCheckpoint(FamilyFormats(), folder.path().string()));
    ExpectStacks(checkpoint.find_tensor);
  }
}

// Four bytes of a U8 tensor, which SaveLayer takes as one float.
float Packed(uint32_t bytes) { return std::bit_cast<float>(bytes); }

// The values are those of the OCP Microscaling specification: E2M1 times 2^(scale - 127), with the
// low nibble first.
TEST(ExpertsTest, GptOssKeepsMxfp4AndAlternatesGateAndUp) {
  constexpr float kMagnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  // Every row has the codes 0 to 15 and then 15 to 0. Row r has the scale 126 + r.
  Tensor codes = {{2, 4, 1, 16}, {}, "U8"};
  for (int row = 0; row < 8; ++row) {
    for (const uint32_t word : {0x76543210U, 0xfedcba98U, 0x89abcdefU, 0x01234567U}) {
      codes.values.push_back(Packed(word));
    }
  }
  const ModelFolder folder(
      ConfigJson("gpt_oss", R"(, "quantization_config": {"quant_method": "mxfp4"})"));
  SaveLayer(folder, {{"mlp.experts.gate_up_proj_blocks", codes},
                     {"mlp.experts.gate_up_proj_scales",
                      {{2, 4, 1}, {Packed(0x81807f7e), Packed(0x85848382)}, "U8"}}});
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                       OpenCheckpoint(FamilyFormats(), folder.path().string()));
  EXPECT_TRUE(checkpoint.is_quantized);
  for (const auto& [name, first_row] : {std::pair{kExpertGatesTensor, 0}, {kExpertUpsTensor, 1}}) {
    ASSERT_OK_AND_ASSIGN(const WeightSource source,
                         checkpoint.find_tensor(Cat("model.layers.0.", name), {4, 32}));
    EXPECT_EQ(source.bytes(), 4 * 17);
    ASSERT_OK_AND_ASSIGN(const std::vector<float> values, ReadValues(source));
    for (int i = 0; i < 4 * 32; ++i) {
      const int code = i % 32 < 16 ? i % 32 : 31 - i % 32;
      const float magnitude = std::ldexp(kMagnitudes[code % 8], i / 32 * 2 + first_row - 1);
      EXPECT_EQ(values[i], code < 8 ? magnitude : -magnitude) << name << " " << i;
    }
  }
  EXPECT_TRUE(FailsWith(checkpoint.find_tensor(Cat("model.layers.0.", kExpertUpsTensor), {4, 64}),
                        absl::StatusCode::kInvalidArgument, "the shape [2, 4, 2, 16]"));
}

// Each expert has more rows than are transposed at once, and they are read out of order.
TEST(ExpertsTest, GptOssFloatsAreTransposed) {
  constexpr int kRows = 700;
  Tensor down = {{2, 3, kRows}, std::vector<float>(2 * 3 * kRows)};
  std::iota(down.values.begin(), down.values.end(), 0.0F);
  const ModelFolder folder(ConfigJson("gpt_oss"));
  SaveLayer(folder, {{"mlp.experts.down_proj", down}});
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                       OpenCheckpoint(FamilyFormats(), folder.path().string()));
  ASSERT_OK_AND_ASSIGN(
      const WeightSource source,
      checkpoint.find_tensor(Cat("model.layers.0.", kExpertDownsTensor), {2 * kRows, 3}));
  for (const int row : {699, 0, 700, 511, 512, 1399}) {
    std::vector<float> values(3);
    ASSERT_OK(source.read(row, 1, reinterpret_cast<std::byte*>(values.data())));
    const int first = row / kRows * 3 * kRows + row % kRows;
    EXPECT_THAT(values, ElementsAre(first, first + kRows, first + 2 * kRows)) << row;
  }
}

// The parity tests cover the usual three stacks.
TEST(ExpertsTest, GgufsOlderAndJoinedNamesAreKnown) {
  for (const Tensors& tensors :
       {TensorEach("ffn_gate.N.weight", "ffn_up.N.weight", "ffn_down.N.weight"),
        GateAndUpJoined("ffn_gate_up_exps.weight", "ffn_down_exps.weight")}) {
    const ModelFolder folder("{}");
    SaveLayer(folder, tensors);
    const ExpertTensors experts(PackedTensors(OpenSafetensors(folder.path()).value()),
                                gguf::ExpertSpellings(), 2);
    ExpectStacks([&](const std::string& name, Shape shape) { return experts.Find(name, shape); });
  }
}

TEST(ExpertsTest, AMissingOddOrSharedExpertIsNamed) {
  const auto refusal = [](const std::function<void(Tensors&)>& edit) -> absl::Status {
    Tensors tensors = TensorEach("mlp.experts.N.gate_proj.weight", "mlp.experts.N.up_proj.weight",
                                 "mlp.experts.N.down_proj.weight");
    edit(tensors);
    const ModelFolder folder(ConfigJson("qwen3_moe"));
    SaveLayer(folder, tensors);
    ASSIGN_OR_RETURN(const Checkpoint checkpoint,
                     OpenCheckpoint(FamilyFormats(), folder.path().string()));
    std::vector<std::string> used;
    for (const char* name : {kExpertGatesTensor, kExpertUpsTensor, kExpertDownsTensor}) {
      RETURN_IF_ERROR(
          checkpoint.find_tensor(used.emplace_back(Cat("model.layers.0.", name)), {4, 1}).status());
    }
    return checkpoint.check_all_used(used);
  };
  const std::string second = "mlp.experts.1.up_proj.weight";
  constexpr absl::StatusCode kInvalid = absl::StatusCode::kInvalidArgument;
  EXPECT_OK(refusal([](Tensors&) {}));
  EXPECT_TRUE(FailsWith(refusal([&](Tensors& all) { all.erase(second); }),
                        absl::StatusCode::kNotFound, second));
  EXPECT_TRUE(FailsWith(refusal([&](Tensors& all) { all[second] = {{2, 1}, {0}, "F16"}; }),
                        kInvalid, second + ": expected f32"));
  for (const char* extra : {"mlp.experts.2.up_proj.weight", "mlp.shared_expert.up_proj.weight"}) {
    EXPECT_TRUE(
        FailsWith(refusal([&](Tensors& all) { all[extra] = all[second]; }), kInvalid, extra));
  }
}

absl::StatusOr<ModelConfig> Read(const std::string& family, const std::string& more) {
  const ModelFolder folder(ConfigJson(family, more));
  ASSIGN_OR_RETURN(const Configs configs, ReadConfigs(FamilyFormats(), folder.path()));
  return configs.model;
}

TEST(ExpertsTest, Settings) {
  EXPECT_THAT(Read("qwen3_moe", R"(, "decoder_sparse_step": 2, "mlp_only_layers": [3])")
                  ->experts.dense_layers,
              ElementsAre(0, 2, 3));
  EXPECT_FALSE(Read("qwen3_moe", "")->experts.normalize);
  EXPECT_TRUE(Read("mixtral", "")->experts.normalize);
  EXPECT_TRUE(FailsWith(Read("qwen3_moe", R"(, "num_experts": 5000)"),
                        absl::StatusCode::kInvalidArgument, "num_experts"));
}

// In transformers, these two families apply a window to every layer, whatever else the file says.
TEST(ExpertsTest, AWindowIsInAllLayersOrNone) {
  const std::string window = R"(, "sliding_window": 8, "max_window_layers": 4, "layer_types":
      ["full_attention", "full_attention", "full_attention", "full_attention"])";
  EXPECT_EQ(Read("mixtral", "")->sliding_window, 0);
  EXPECT_EQ(Read("mixtral", window)->sliding_window, 8);
  EXPECT_EQ(Read("qwen3_moe", window)->sliding_window, 0);
  EXPECT_EQ(Read("qwen3_moe", window + R"(, "use_sliding_window": true)")->sliding_window, 8);
}

TEST(ExpertsTest, QuantizingSparesTheRouterAndEachKindOfLayerIsRecordedOnce) {
  ModelConfig config = SmallConfig({.architecture = "qwen3_moe", .layers = 5});
  config.experts = {.count = 4, .chosen = 1, .mlp_size = 32, .dense_layers = {0, 3}};
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                       Quantized(RandomCheckpoint(config, Encoding::kBf16), Encoding::kQ8_0));
  ASSERT_OK_AND_ASSIGN(const RecordedModel model, RecordModel(checkpoint, 1));
  EXPECT_EQ(model.weights.at("model.layers.1.mlp.gate.weight").source.encoding, Encoding::kBf16);
  std::vector<int> graphs(model.parts.size());
  std::ranges::transform(model.parts, graphs.begin(), &RecordedModel::Part::graph);
  EXPECT_THAT(graphs, ElementsAre(0, 1, 2, 2, 1, 2, 3));
  // Three layers of three projections, in blocks of 32 values and 34 bytes.
  EXPECT_EQ(model.ExpertBytes(), 3 * 3 * (4 * 32 * 64) / 32 * 34);
}

}  // namespace
}  // namespace reprise
