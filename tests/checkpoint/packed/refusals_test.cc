// Which quantisation settings are accepted, and what is said of the others and of damaged files.
#include <cmath>
#include <functional>

#include "engine/checkpoint/packed/packing.h"
#include "gtest/gtest.h"
#include "tests/checkpoint/packed/tool_checkpoint.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using nlohmann::json;

void ExpectError(const absl::Status& status, std::string_view part) {
  EXPECT_NE(Cat(status.message()).find(part), std::string::npos) << status << " lacks " << part;
}

absl::Status CheckSettings(const std::string& members) {
  const json settings = json::parse("{" + members + "}");
  absl::Status status;
  ReadPacking(JsonFields(settings, status), /*may_be_mxfp4=*/false);
  return status;
}

std::string Compressed(const std::string& weights, const std::string& more = "") {
  return Cat(R"("quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {)",
             weights, "}}}", more);
}

TEST(PackingTest, AcceptsTheSettingsThatMakersPublish) {
  for (const std::string& members : std::vector<std::string>{
           // Qwen
           R"("quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3",
              "weight_per_tensor": false, "weight_block_size": [128, 128])",
           R"("quant_method": "awq", "backend": "autoawq", "bits": 4, "group_size": 128,
              "modules_to_not_convert": null, "version": "GEMM", "zero_point": true)",
           R"("quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": false, "sym": true,
              "checkpoint_format": "gptq", "dynamic": {"lm_head": {}, "-:.*attn.*": {}})",
           // Red Hat and Google
           R"("quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["lm_head"])",
           Compressed(R"("type": "float", "num_bits": 8, "strategy": "channel", "actorder": null,
                         "group_size": null, "block_structure": null, "symmetric": true)",
                      R"(, "format": "float-quantized", "kv_cache_scheme": {"num_bits": 8})"),
           Compressed(R"("type": "int", "num_bits": 4, "strategy": "group", "group_size": 32,
                         "actorder": "static")",
                      R"(, "sparsity_config": {}, "transform_config": {})"),
           Compressed(R"("num_bits": 4, "group_size": 128, "actorder": true)",
                      R"(, "sparsity_config": {"format": "dense", "global_sparsity": 0.1})"),
           // Intel
           R"("quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": false)",
           R"("quant_method": "auto-round", "packing_format": "auto_round:auto_gptq", "bits": 4,
              "data_type": "int", "extra_config": {"a": {"bits": 16, "data_type": "float"}})",
           // NVIDIA
           R"("quant_algo": "NVFP4", "kv_cache_scheme": "FP8", "quant_library": "modelopt")",
           R"("quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers":
              {"a": {"quant_algo": "FP8"}, "b": {"quant_algo": "W4A16_NVFP4", "group_size": 16}})"}) {
    EXPECT_OK(CheckSettings(members)) << members;
  }
}

TEST(PackingTest, RefusesOtherSettingsByName) {
  const std::string awq = R"("quant_method": "awq", "bits": 4, )";
  const std::string gptq = R"("quant_method": "gptq", "bits": 4, )";
  const std::string auto_round =
      R"("quant_method": "auto-round", "packing_format": "auto_round", "bits": 4, )";
  const std::string int4 = R"("num_bits": 4)";
  const std::pair<std::string, const char*> cases[] = {
      {R"("quant_method": "bitsandbytes")", R"(found "bitsandbytes")"},
      {R"("quant_method": "mxfp4")", R"(found "mxfp4")"},
      {R"("quant_method": "fp8", "fmt": "e5m2")", R"(found "e5m2")"},
      {R"("quant_method": "fp8", "weight_block_size": [1, 32])", "weight_block_size"},
      {awq + R"("version": "gemv")", R"(found "gemv")"},
      {awq + R"("group_size": 16)", "group_size"},
      {R"("quant_method": "gptq", "bits": 3)", "bits: expected 4"},
      {gptq + R"("dynamic": {"+:a": {"bits": 8}})", "dynamic.+:a.bits"},
      {gptq + R"("checkpoint_format": "marlin")", R"(found "marlin")"},
      {gptq + R"("rotation": "hadamard")", "rotation"},
      {R"("quant_method": "auto-round", "bits": 4)", "packing_format"},
      {auto_round + R"("data_type": "mx_fp")", R"(found "mx_fp")"},
      {auto_round + R"("extra_config": {"a": {"bits": 8}})", "extra_config.a.bits"},
      {auto_round + R"("rotation_config": {"block_size": 32})", "rotation_config"},
      {Compressed(R"("num_bits": 8)"), "config_groups.a.weights.num_bits"},
      {Compressed(R"("type": "float", "num_bits": 4, "group_size": 32)"), "group_size"},
      {Compressed(R"("type": "float", "strategy": "group")"), "strategy"},
      {Compressed(R"("type": "float", "strategy": "block", "block_structure": [64, 64])"),
       "block_structure"},
      {Compressed(int4, R"(, "format": "marlin-24")"), R"(found "marlin-24")"},
      {Compressed(int4, R"(, "sparsity_config": {"format": "sparse-bitmask"})"), "sparsity_config"},
      {Compressed(int4, R"(, "transform_config": {"config_groups": {}})"), "transform_config"},
      {R"("quant_algo": "NVFP4", "pre_quant_scale": true)", "pre_quant_scale"},
      {R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "MXFP8"}})",
       R"(found "MXFP8")"}};
  for (const auto& [members, message] : cases) ExpectError(CheckSettings(members), message);
}

TEST(PackingTest, RefusesMlxByName) {
  ToolCheckpoint files("awq");
  files.config["quantization"] = files.config["quantization_config"] = {{"bits", 4}};
  ExpectError(files.CheckHeaders(), "MLX");
}

TEST(PackingTest, ModelOptsSettingsMayBeInTheirOwnFileAlone) {
  ToolCheckpoint files("modelopt");
  files.config.erase("quantization_config");
  ExpectError(files.CheckHeaders(), "no quantization_config");
  files.folder.Save("hf_quant_config.json",
                    Contents(ToolFolder("modelopt") / "hf_quant_config.json"));
  EXPECT_OK(files.ReadAll());
}

struct Damage {
  const char* checkpoint;
  std::function<void(ToolCheckpoint&)> apply;
  std::string message;
};

std::string Query(const char* tensor) { return Cat("model.layers.0.self_attn.q_proj.", tensor); }

Damage Without(const char* checkpoint, const std::string& tensor) {
  return {checkpoint, [=](ToolCheckpoint& files) { ASSERT_EQ(files.header.erase(tensor), 1); },
          "no tensor named " + tensor};
}

Damage Restated(const char* checkpoint, const std::string& tensor, const char* key,
                const json& value, const char* expected) {
  return {checkpoint, [=](ToolCheckpoint& files) { files.header.at(tensor)[key] = value; },
          Cat(tensor, ": expected ", expected)};
}

Damage Renamed(const char* checkpoint, const std::string& from, const std::string& to,
               const std::string& message) {
  return {checkpoint,
          [=](ToolCheckpoint& files) {
            files.header[to] = files.header.at(from);
            files.header.erase(from);
          },
          message};
}

template <typename T>
Damage WithValue(const char* checkpoint, const std::string& tensor, int index, T value,
                 const char* expected) {
  return {checkpoint, [=](ToolCheckpoint& files) { files.Set(tensor, index, value); },
          Cat(tensor, ": expected ", expected)};
}

TEST(PackedRefusalTest, HeadersShowMissingAndMisshapenTensors) {
  const std::string up = "model.layers.0.mlp.up_proj.";
  const Damage cases[] = {
      Without("awq", Query("scales")),
      Without("awq", Query("qzeros")),
      Without("gptq_ordered", Query("g_idx")),
      Without("modelopt", Query("weight_scale")),
      Without("modelopt", up + "weight_scale_2"),
      Without("compressed_nvfp4", Query("weight_global_scale")),
      {"compressed_hybrid",
       [](auto& files) {
         files.header.erase("model.language_model.layers.1.self_attn.o_proj.weight_zero_point");
       },
       "o_proj.weight_zero_point"},
      Restated("awq", Query("scales"), "dtype", "F32", "F16 or BF16"),
      Restated("awq", Query("qweight"), "shape", {16, 128}, "the shape [128, 16]"),
      Restated("gptq_ordered", Query("scales"), "shape", {4, 64}, "groups of one of the stated"),
      Restated("gptq_ordered", Query("g_idx"), "shape", {32}, "the shape [64]"),
      Restated("fp8_stacked", Query("weight_scale_inv"), "shape", {2, 1}, "a scale for each"),
      Restated("fp8_stacked", Query("weight_scale_inv"), "dtype", "F8_E8M0", "F32 or BF16 or F16"),
      Restated("fp8_stacked", Query("weight"), "dtype", "F8_E5M2", "BF16"),
      Restated("modelopt", up + "weight_scale", "shape", {128, 6}, "the shape [64, 12]"),
      Renamed("modelopt", up + "input_scale", up + "pre_quant_scale",
              "pre_quant_scale\" has no place"),
      {"awq", [](auto& files) { files.config.erase("quantization_config"); },
       "no quantization_config"},
      {"awq", [](auto& files) { files.config["quantization_config"]["quant_method"] = "gptq"; },
       "qweight: expected the shape [16, 128]"},
  };
  for (const auto& [name, apply, message] : cases) {
    ToolCheckpoint files(name);
    ASSERT_OK(files.CheckHeaders());
    apply(files);
    ExpectError(files.CheckHeaders(), message);
  }
}

TEST(PackedRefusalTest, ReadingFindsBadValues) {
  const std::string up = "model.layers.0.mlp.up_proj.";
  const Damage cases[] = {
      WithValue<uint8_t>("fp8_stacked", Query("weight"), 1001, 0x7f, "numbers, found NaN"),
      WithValue<uint8_t>("modelopt", Query("weight"), 6, 0xff, "numbers, found NaN"),
      WithValue<float>("modelopt", Query("weight_scale"), 0, NAN, "finite scales"),
      WithValue<uint8_t>("modelopt", up + "weight_scale", 9, 0x7f, "finite scales"),
      WithValue<float>("compressed_nvfp4", Query("weight_global_scale"), 0, 0, "a divisor"),
      WithValue<uint16_t>("awq", Query("scales"), 5, 0x7e00, "finite scales"),
      WithValue<uint16_t>("compressed_mixed", Query("weight_scale"), 5, 0x7f80, "finite scales"),
      WithValue<int32_t>("gptq_ordered", Query("g_idx"), 3, 2, "groups from 0 to 1, found 2"),
      WithValue<int32_t>("gptq_ordered", Query("g_idx"), 3, -1, "groups from 0 to 1, found -1"),
      WithValue<int32_t>("gptq_ordered", "model.layers.1.mlp.experts.0.up_proj.g_idx", 0, 1,
                         "groups of 32 columns"),
      {"gptq_ordered", [](auto& files) { files.config["quantization_config"]["desc_act"] = false; },
       "g_idx: expected the groups in order"},
      {"gptq_ordered", [](auto& files) { files.config["quantization_config"]["sym"] = true; },
       "qzeros: expected zeros of 7 or 8"},
      {"gptq_ordered", [](ToolCheckpoint& files) { files.Set<uint16_t>(Query("bias"), 9, 0x3c00); },
       "bias\" has no place"},
  };
  for (const auto& [name, apply, message] : cases) {
    ToolCheckpoint files(name);
    ASSERT_OK(files.ReadAll());
    apply(files);
    ExpectError(files.ReadAll(), message);
  }
}

// The embedding is given the tensors of a matrix with an order.
TEST(PackedRefusalTest, AnEmbeddingCannotHaveAnOrder) {
  ToolCheckpoint files("gptq_ordered");
  files.config["vocab_size"] = 128;
  files.header.erase("model.embed_tokens.weight");
  for (const char* part : {"qweight", "qzeros", "scales", "g_idx"})
    Renamed("", Query(part), Cat("model.embed_tokens.", part), "").apply(files);
  ExpectError(files.CheckHeaders(), "model.embed_tokens.weight: expected no activation order");
}

TEST(PackedRefusalTest, AWidthThatNoBlockDividesIsNamed) {
  const auto find = [](const char* checkpoint, const std::string& name, Shape shape) {
    return ToolCheckpoint(checkpoint).Open().value().find_tensor(name, shape).status();
  };
  ExpectError(find("gptq_v2", Query("weight"), {128, 96}),
              "a multiple of 64 for int4_g32, found 96");
  ExpectError(find("compressed_nvfp4", Query("weight"), {128, 48}), "a multiple of 64 for nvfp4");
}

TEST(PackedRefusalTest, AQuantisedOutputMatrixIsUsedEvenIfTheEmbeddingsAreTied) {
  ToolCheckpoint files("gptq_v2");
  files.config["tie_word_embeddings"] = true;
  EXPECT_OK(files.CheckHeaders());
  EXPECT_FALSE(files.Open().value().config.tied_embeddings);
}

}  // namespace
}  // namespace reprise
