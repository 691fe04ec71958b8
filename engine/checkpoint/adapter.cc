#include "engine/checkpoint/adapter.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/checkpoint/adapter_config.h"
#include "engine/checkpoint/folder_files.h"
#include "engine/checkpoint/identity.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/setting_ranges.h"
#include "engine/checkpoint/text_model.h"

namespace reprise {
namespace {

constexpr std::string_view kWrapperPrefix = "base_model.model.";
constexpr std::string_view kAEnding = ".lora_A.weight", kBEnding = ".lora_B.weight";

absl::StatusOr<StoredTensors> OpenTensors(const std::filesystem::path& folder) {
  const auto [safetensors, pickle] = kAdapterWeightsFiles;
  if (NothingExistsAt(folder / safetensors) && !NothingExistsAt(folder / pickle)) {
    return InvalidArgument(folder.string(), ": expected ", safetensors, ", found only ", pickle,
                           "; load the adapter with PEFT and save it again");
  }
  ASSIGN_OR_RETURN(StoredTensors tensors,
                   OpenSafetensorsFile(folder / safetensors, kAdapterConfigFile));
  tensors.Rename([](const std::string& name) {
    return name.substr(name.starts_with(kWrapperPrefix) ? kWrapperPrefix.size() : 0);
  });
  return tensors;
}

// A matrix that has `rank` rows, or with `by_columns` that many columns.
absl::StatusOr<WeightSource> FindFactor(const StoredTensors& tensors, const std::string& name,
                                        int rank, bool by_columns) {
  ASSIGN_OR_RETURN(const StoredTensor tensor, tensors.Get(name));
  const int64_t size = tensor.dimensions.size() == 2 ? tensor.dimensions[by_columns ? 0 : 1] : 0;
  if (size < kWidth.min || size > kWidth.max) {
    return Unexpected(name, tensor, "a matrix, found the shape ",
                      DimensionsText(tensor.dimensions));
  }
  return tensors.Find(name, by_columns ? Shape{size, rank} : Shape{rank, size});
}

absl::StatusOr<Adapter::Module> ReadModule(const StoredTensors& tensors,
                                           const AdapterConfig& config, const std::string& name) {
  ASSIGN_OR_RETURN(const AdapterConfig::ModuleSettings settings, config.SettingsOf(name));
  Adapter::Module module = {.scale = settings.scale};
  ASSIGN_OR_RETURN(module.a,
                   FindFactor(tensors, Cat(name, kAEnding), settings.rank, /*by_columns=*/false));
  ASSIGN_OR_RETURN(module.b,
                   FindFactor(tensors, Cat(name, kBEnding), settings.rank, /*by_columns=*/true));
  return module;
}

absl::StatusOr<uint64_t> DigestOf(const Adapter& adapter) {
  uint64_t digest = 0;
  for (const auto& [name, module] : adapter.modules) {
    digest = Digest(absl::StrFormat("%s %d %a", name, module.rank(), module.scale), digest);
    for (const WeightSource* factor : {&module.a, &module.b}) {
      std::string bytes(factor->bytes(), 0);
      RETURN_IF_ERROR(
          factor->read(0, factor->shape.rows, reinterpret_cast<std::byte*>(bytes.data())));
      digest = Digest(bytes, Digest(EncodingName(factor->encoding), digest));
    }
  }
  return digest;
}

}  // namespace

absl::StatusOr<Adapter> OpenAdapter(std::string name, const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const AdapterConfig config, AdapterConfig::Read(folder));
  ASSIGN_OR_RETURN(const StoredTensors tensors, OpenTensors(folder));
  const TextModelNames published_name_of(tensors.table());
  Adapter adapter = {.name = std::move(name)};
  for (const auto& [stored_name, tensor] : tensors.table()) {
    const std::optional<std::string> published = published_name_of(stored_name);
    if (!published) continue;  // A tower's adapter changes nothing in a text's logits.
    if (!stored_name.ends_with(kAEnding) && !stored_name.ends_with(kBEnding)) {
      return InvalidArgument(tensor.file->path(),
                             ": expected only the lora_A and lora_B of layers' projections, found ",
                             Quoted(stored_name));
    }
    const auto module_of = [](const std::string& factor) {
      return factor.substr(0, factor.size() - kAEnding.size());
    };
    ASSIGN_OR_RETURN(adapter.modules[module_of(*published) + ".weight"],
                     ReadModule(tensors, config, module_of(stored_name)));
  }
  if (adapter.modules.empty())
    return InvalidArgument(folder.string(), ": the adapter has no weights for a text model");
  ASSIGN_OR_RETURN(adapter.digest, DigestOf(adapter));
  return adapter;
}

}  // namespace reprise
