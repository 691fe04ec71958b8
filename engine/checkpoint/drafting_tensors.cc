#include "engine/checkpoint/drafting_tensors.h"

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"

namespace reprise {

std::string DraftingLayerPrefix(const ModelConfig& config) {
  return Cat("model.layers.", config.layers, ".");
}

void RenameDraftingTensors(const ModelConfig& config, StoredTensors& tensors) {
  const std::string layer = DraftingLayerPrefix(config);
  tensors.Rename([&](const std::string& name) {
    if (!name.starts_with("mtp.")) return name;
    return absl::StrReplaceAll(name, {{"mtp.layers.0.", layer},
                                      {"mtp.fc.", layer + "nextn.eh_proj."},
                                      {"mtp.pre_fc_norm_embedding.", layer + "nextn.enorm."},
                                      {"mtp.pre_fc_norm_hidden.", layer + "nextn.hnorm."},
                                      {"mtp.norm.", layer + "nextn.shared_head_norm."}});
  });
}

std::optional<Recipe> DraftingInputRecipe(const PublishedTensors& tensors,
                                          const std::string& weight) {
  const bool is_second_half = weight.ends_with(kHiddenHalfTensor);
  if (!is_second_half && !weight.ends_with(kEmbeddingHalfTensor)) return std::nullopt;
  const std::string whole = DraftingLayerPrefix(tensors.config()) + kDraftingInputTensor;
  return Recipe{{whole}, [=, &tensors](Shape half) {
                  return tensors.packed().FindColumns(tensors.StoredName(whole),
                                                      {half.rows, 2 * half.width},
                                                      is_second_half ? half.width : 0, half.width);
                }};
}

}  // namespace reprise
