#include "engine/checkpoint/packed/packing.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/checkpoint/setting_ranges.h"
#include "kernels/encodings/blocks.h"
#include "nlohmann/json.hpp"

namespace reprise {
namespace {

constexpr JsonFields::Range<int64_t> kGroupSize = {-1, kWidth.max};

void ExpectFourBits(JsonFields& fields, const char* key) {
  fields.Expect(fields.Number(key, {1, 32}) == 4, key, "4, the only size of integer supported");
}

void ExpectSquares(JsonFields& fields, const char* key) {
  fields.Expect(fields.Integers(key, kWidth) == std::vector{kFp8Square, kFp8Square}, key,
                Cat("[", kFp8Square, ", ", kFp8Square, "]"));
}

void ExpectNvfp4Groups(JsonFields& fields) {
  constexpr int kGroup = block::Nvfp4::kGroup;
  fields.Expect(fields.Integer("group_size", kGroupSize, kGroup) == kGroup, "group_size",
                Cat(kGroup, ", as in NVFP4"));
}

void ReadGroupSize(JsonFields& fields, Packing& packing) {
  constexpr int kSmallest = block::Int4<32>::kGroup;
  const int64_t size = fields.Integer("group_size", kGroupSize, -1);
  fields.Expect(size == -1 || (size > 0 && size % kSmallest == 0), "group_size",
                Cat("-1 or a multiple of ", kSmallest));
  if (size > 0) packing.group_sizes.insert(size);
}

Packing::Share ShareOf(const std::vector<bool>& has_it) {
  const int64_t count = std::ranges::count(has_it, true);
  if (count == 0) return Packing::kNoModule;
  return count == std::ssize(has_it) ? Packing::kEveryModule : Packing::kSomeModules;
}

Packing ReadFp8(JsonFields& settings) {
  settings.Choice("fmt", {"e4m3"});
  settings.Choice("expert_dtype", {"fp8"});
  if (settings.Has("weight_block_size")) ExpectSquares(settings, "weight_block_size");
  return {Packing::kFp8};
}

// zero_point does not matter: this layout stores the zeros of a symmetric model too.
Packing ReadAwq(JsonFields& settings) {
  Packing packing = {Packing::kAwq};
  ExpectFourBits(settings, "bits");
  ReadGroupSize(settings, packing);
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    settings.Expect(absl::AsciiStrToLower(settings.String(key, "gemm")) == "gemm", key,
                    R"("gemm")");
  }
  settings.Expect(settings.String("backend", "") != "llm-awq", "backend", R"("autoawq")");
  return packing;
}

// Reads what GPTQ's and AutoRound's settings may override for some modules.
void ReadOverrides(JsonFields& rule, Packing& packing) {
  if (rule.Has("bits")) ExpectFourBits(rule, "bits");
  ReadGroupSize(rule, packing);
  packing.is_symmetric &= rule.Bool("sym", true);
}

Packing ReadGptq(JsonFields& settings) {
  Packing packing = {Packing::kGptq};
  ExpectFourBits(settings, "bits");
  ReadGroupSize(settings, packing);
  const char* format_key = settings.Has("checkpoint_format") ? "checkpoint_format" : "format";
  packing.stores_zeros_less_one = settings.Choice(format_key, {"gptq", "gptq_v2"}) == "gptq";
  packing.is_symmetric = settings.Bool("sym", false);
  for (const char* key : {"adapter", "is_marlin_format", "rotation"}) settings.Refuse({key});

  bool has_order = settings.Bool("desc_act", false);
  // Each rule overrides settings for some modules, or with "-:" leaves them unquantised.
  JsonFields rules = settings.Object("dynamic");
  for (const std::string& pattern : rules.Keys()) {
    if (pattern.starts_with("-:")) continue;
    JsonFields rule = rules.Object(pattern);
    ReadOverrides(rule, packing);
    has_order |= rule.Bool("desc_act", false);
  }
  // A module that a rule exempts has a g_idx too, which leaves its columns in place.
  if (has_order) packing.activation_order = Packing::kEveryModule;
  return packing;
}

// AutoRound writes GPTQ's layout, with either kind of zeros, or AWQ's.
Packing ReadAutoRound(JsonFields& settings) {
  settings.Choice("data_type", {"int"});
  settings.Expect(settings.Has("packing_format"), "packing_format", "a string");
  const std::string format = settings.Choice(
      "packing_format",
      {"auto_round", "auto_round:auto_awq", "auto_round:auto_gptq", "auto_round:gptqmodel"});
  Packing packing = {.method = format.ends_with("awq") ? Packing::kAwq : Packing::kGptq,
                     .stores_zeros_less_one = format.ends_with("gptq"),
                     .is_symmetric = settings.Bool("sym", false)};
  ExpectFourBits(settings, "bits");
  ReadGroupSize(settings, packing);
  for (const char* key : {"rotation_config", "spinquant_config"}) settings.Refuse({key});
  JsonFields rules = settings.Object("extra_config");
  for (const std::string& name : rules.Keys()) {
    JsonFields rule = rules.Object(name);
    if (rule.Integer("bits", {1, 32}, 4) >= 16) continue;  // Left in floats.
    rule.Choice("data_type", {"int"});
    ReadOverrides(rule, packing);
  }
  return packing;
}

void CheckCompressedFormat(JsonFields& fields) {
  fields.Choice("format", {"dense", "float-quantized", "mixed-precision", "naive-quantized",
                           "nvfp4-pack-quantized", "pack-quantized"});
}

void CheckCompressedFloats(JsonFields& weights) {
  weights.Expect(weights.Bool("symmetric", true), "symmetric", "true for floats");
  const int64_t bits = weights.Integer("num_bits", {1, 32}, 8);
  weights.Expect(bits == 4 || bits == 8, "num_bits", "4 or 8 for floats");
  if (bits == 4) {
    ExpectNvfp4Groups(weights);
  } else if (weights.Choice("strategy", {"tensor", "channel", "block"}) == "block") {
    ExpectSquares(weights, "block_structure");
  }
}

// actorder is a flag in old files. Its values "weight" and "static" reorder nothing in the file.
bool HasCompressedOrder(JsonFields& weights) {
  if (!weights.IsString("actorder")) return weights.Bool("actorder", false);
  const std::string order = weights.Choice("actorder", {"weight", "static", "group", "dynamic"});
  return order == "group" || order == "dynamic";
}

Packing ReadCompressedTensors(JsonFields& settings) {
  Packing packing = {Packing::kCompressedTensors};
  CheckCompressedFormat(settings);
  settings.Object("sparsity_config").Choice("format", {"dense"});
  settings.Refuse({"transform_config"});
  std::vector<bool> orders;
  std::vector<bool> zero_points;
  JsonFields groups = settings.Object("config_groups");
  for (const std::string& name : groups.Keys()) {
    JsonFields group = groups.Object(name);
    CheckCompressedFormat(group);
    if (!group.Has("weights")) continue;
    JsonFields weights = group.Object("weights");
    if (weights.Choice("type", {"int", "float"}) == "float") {
      CheckCompressedFloats(weights);
      continue;
    }
    ExpectFourBits(weights, "num_bits");
    weights.Choice("strategy", {"group", "channel"});
    ReadGroupSize(weights, packing);
    orders.push_back(HasCompressedOrder(weights));
    zero_points.push_back(!weights.Bool("symmetric", true));
  }
  packing.activation_order = ShareOf(orders);
  packing.zero_points = ShareOf(zero_points);
  return packing;
}

void CheckModelOptAlgorithm(JsonFields& fields) {
  const std::string algorithm = fields.Choice(
      "quant_algo",
      {"FP8", "FP8_PB_WO", "FP8_PER_CHANNEL_PER_TOKEN", "MIXED_PRECISION", "NVFP4", "W4A16_NVFP4"});
  if (algorithm.ends_with("NVFP4")) ExpectNvfp4Groups(fields);
  fields.Refuse({"pre_quant_scale"});
}

Packing ReadModelOpt(JsonFields& settings) {
  CheckModelOptAlgorithm(settings);
  JsonFields layers = settings.Object("quantized_layers");
  for (const std::string& name : layers.Keys()) {
    JsonFields layer = layers.Object(name);
    CheckModelOptAlgorithm(layer);
  }
  return {Packing::kModelOpt};
}

}  // namespace

Packing ReadPacking(JsonFields settings, bool may_be_mxfp4) {
  // Some releases of ModelOpt state no method, and others one such as "modelopt_fp4".
  const std::string method =
      settings.String("quant_method", settings.Has("quant_algo") ? "modelopt" : "");
  if (method.starts_with("modelopt")) return ReadModelOpt(settings);
  if (method == "auto-round") return ReadAutoRound(settings);
  if (method == "awq") return ReadAwq(settings);
  if (method == "compressed-tensors") return ReadCompressedTensors(settings);
  if (method == "fp8") return ReadFp8(settings);
  if (method == "gptq") return ReadGptq(settings);
  settings.Expect(may_be_mxfp4 && method == "mxfp4", "quant_method",
                  R"("auto-round", "awq", "compressed-tensors", "fp8", "gptq", "modelopt" )"
                  R"(or gpt-oss's "mxfp4")");
  return {};
}

absl::Status ReadModelOptFile(const std::filesystem::path& folder, Packing& packing) {
  const std::filesystem::path path = folder / kModelOptFile;
  const bool applies = packing.method == Packing::kNone || packing.method == Packing::kModelOpt;
  if (!applies || NothingExistsAt(path)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const nlohmann::json json, ReadJsonObject(path));
  absl::Status status;
  JsonFields whole(json, status);
  JsonFields settings = whole.Has("quantization") ? whole.Object("quantization") : whole;
  packing = ReadModelOpt(settings);
  return WithContext(status, path.string());
}

}  // namespace reprise
