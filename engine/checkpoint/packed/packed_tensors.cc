#include "engine/checkpoint/packed/packed_tensors.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "engine/checkpoint/packed/formats.h"
#include "engine/checkpoint/weight_views.h"

namespace reprise {
namespace {

// The endings of tensors that say how to round activations, keys or values. weight_shape only
// repeats config.json.
constexpr std::array kIgnoredEndings = {"activation_scale",
                                        ".input_global_scale",
                                        ".input_scale",
                                        ".input_zero_point",
                                        ".k_bias",
                                        ".k_scale",
                                        ".k_zero_point",
                                        ".kv_scale",
                                        ".output_scale",
                                        ".prob_scale",
                                        ".output_zero_point",
                                        ".q_scale",
                                        ".v_bias",
                                        ".v_scale",
                                        ".v_zero_point",
                                        ".weight_shape"};

// The tensor that has `ending` where `name` has `own_ending`. Empty if `name` ends otherwise.
std::string Sibling(std::string_view name, std::string_view own_ending, std::string_view ending) {
  if (!name.ends_with(own_ending)) return "";
  name.remove_suffix(own_ending.size());
  return Cat(name, ending);
}

}  // namespace

absl::Status CheckWidth(const PackedModule& module, Encoding encoding) {
  if (module.shape.width % BlockValues(encoding) == 0) return absl::OkStatus();
  return Unexpected(module.codes, module.tensors.table().at(module.codes),
                    "a width that is a multiple of ", BlockValues(encoding), " for ",
                    EncodingName(encoding), ", found ", module.shape.width);
}

PackedTensors::PackedTensors(StoredTensors tensors, Packing packing)
    : tensors_(std::move(tensors)),
      packing_(std::move(packing)),
      transposer_(std::make_shared<Transposer>()) {
  if (packing_.method == Packing::kNone) return;
  tensors_.Rename([](const std::string& name) -> std::optional<std::string> {
    const auto ends_name = [&](const char* ending) { return name.ends_with(ending); };
    if (std::ranges::any_of(kIgnoredEndings, ends_name)) return std::nullopt;
    return name;
  });
}

std::string PackedTensors::TypeOf(const std::string& name) const {
  const auto found = tensors_.table().find(name);
  return found == tensors_.table().end() ? "" : found->second.type;
}

std::optional<PackedTensors::Format> PackedTensors::FormatOf(const std::string& name) const {
  const auto sibling = [&](const char* ending) { return Sibling(name, ".weight", ending); };
  const std::string type = TypeOf(name);
  if (type == "NVFP4" && packing_.method == Packing::kGguf) {
    return Format{FindGgufNvfp4, name, "", sibling(".scale")};
  }
  if (type == "F8_E4M3") {
    const bool says_inverse = tensors_.Has(name + "_scale_inv");
    return Format{FindFp8, name, name + (says_inverse ? "_scale_inv" : "_scale")};
  }
  if (type == "U8" && packing_.method == Packing::kModelOpt) {
    return Format{FindModelOptNvfp4, name, name + "_scale", name + "_scale_2"};
  }
  if (!type.empty() || !name.ends_with(".weight")) return std::nullopt;
  if (const std::string codes = name + "_packed"; tensors_.Has(codes)) {
    if (TypeOf(codes) == "U8") {
      return Format{FindCompressedNvfp4, codes, name + "_scale", name + "_global_scale"};
    }
    return Format{FindCompressedInt4,   codes,          name + "_scale", "",
                  name + "_zero_point", name + "_g_idx"};
  }
  if (!tensors_.Has(sibling(".qweight"))) return std::nullopt;
  return Format{.find = packing_.method == Packing::kAwq ? FindAwq : FindGptq,
                .codes = sibling(".qweight"),
                .scales = sibling(".scales"),
                .zeros = sibling(".qzeros"),
                .column_groups = sibling(".g_idx")};
}

bool PackedTensors::HasPackedModules(std::string_view except_prefix) const {
  return std::ranges::any_of(tensors_.table(), [&](const auto& entry) {
    const std::string& name = entry.first;
    if (name.starts_with(except_prefix)) return false;
    return IsPacked(name) || name.ends_with(".weight_packed") || name.ends_with(".qweight");
  });
}

absl::StatusOr<WeightSource> PackedTensors::Find(const std::string& name, Shape shape,
                                                 int stacked) const {
  // Gemma 4 asks for its experts' scales, which a GGUF file merges with their NVFP4 scales. The
  // matrix's rows have those already.
  if (tensors_.Has(name) && TypeOf(Sibling(name, ".scale", ".weight")) == "NVFP4") {
    RETURN_IF_ERROR(tensors_.Find(name, shape).status());
    return ConstantVector(std::vector<float>(shape.width, 1));
  }
  const std::optional<Format> format = FormatOf(name);
  if (!format) return tensors_.Find(name, shape, stacked);
  const StoredTensor& codes = tensors_.table().at(format->codes);
  // AWQ and GPTQ use the same names, so only the settings tell them apart.
  const bool is_stated = format->find == FindGptq ? packing_.method == Packing::kGptq
                                                  : packing_.method != Packing::kNone;
  if (!is_stated) {
    return Unexpected(format->codes, codes, "BF16, F16 or F32, found ", Quoted(codes.type),
                      ", which no quantization_config describes");
  }
  if (stacked > 0 && format->find != FindFp8 && format->find != FindGgufNvfp4) {
    return Unexpected(format->codes, codes, "a tensor for each expert in a 4-bit format, found ",
                      "one for all");
  }
  return format->find({tensors_, packing_, *transposer_, format->codes, format->scales,
                       format->tensor_scale, format->zeros, format->column_groups, shape, stacked});
}

absl::StatusOr<WeightSource> PackedTensors::FindColumns(const std::string& name, Shape shape,
                                                        int64_t first, int64_t count) const {
  const std::optional<Format> format = FormatOf(name);
  if (!format) return tensors_.FindColumns(name, shape, first, count);
  const StoredTensor& codes = tensors_.table().at(format->codes);
  return Unexpected(format->codes, codes, "a type that can be split by columns, such as BF16, ",
                    "found ", Quoted(codes.type));
}

std::vector<std::string> PackedTensors::StoredNamesOf(const std::string& name) const {
  const std::optional<Format> format = FormatOf(name);
  if (!format) return {name};
  std::vector names = {format->codes, format->scales, format->tensor_scale, format->zeros,
                       format->column_groups};
  std::erase(names, "");
  return names;
}

bool PackedTensors::IsBiasOfZeros(const std::string& name) const {
  if (!name.ends_with(".bias") || !tensors_.Has(Sibling(name, ".bias", ".qweight"))) return false;
  const StoredTensor& bias = tensors_.table().at(name);
  if (bias.file->readable_bytes() < bias.file->size()) return true;
  const absl::StatusOr<std::string> bytes = bias.file->ReadString(bias.offset, bias.bytes);
  return bytes.ok() && bytes->find_first_not_of('\0') == std::string::npos;
}

}  // namespace reprise
