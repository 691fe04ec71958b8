// A checkpoint's quantisation settings: quantization_config in config.json, or ModelOpt's
// hf_quant_config.json. Which modules are quantised, and how, shows in their tensors, so Packing
// holds only what the tensors leave open.
#pragma once

#include <cstdint>
#include <filesystem>
#include <set>

#include "absl/status/status.h"
#include "engine/checkpoint/json_fields.h"

namespace reprise {

inline constexpr int64_t kFp8Square = 128;  // The side of the squares that share an FP8 scale.

struct Packing {
  enum Method { kNone, kFp8, kCompressedTensors, kAwq, kGptq, kModelOpt, kGguf };
  // How many of the modules with 4-bit integers have some property.
  enum Share { kNoModule, kSomeModules, kEveryModule };

  Method method = kNone;
  // Of 4-bit integers. A module with a single group for each row needs no entry.
  std::set<int64_t> group_sizes;
  Share activation_order = kNoModule;
  Share zero_points = kNoModule;  // For compressed-tensors. AWQ and GPTQ always store them.
  // For the layouts of AWQ and GPTQ.
  bool stores_zeros_less_one = false;
  bool is_symmetric = false;  // In every module.
};

// Reads a quantization_config, and refuses a method or setting that no reader implements.
// gpt-oss's MXFP4, which `may_be_mxfp4` allows, needs no Packing.
Packing ReadPacking(JsonFields settings, bool may_be_mxfp4);

// Reads the folder's hf_quant_config.json, if it has one and `packing` states no other method.
absl::Status ReadModelOptFile(const std::filesystem::path& folder, Packing& packing);

}  // namespace reprise
