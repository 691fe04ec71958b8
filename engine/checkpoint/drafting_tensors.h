// The tensors of a checkpoint's drafting layer, which its makers call the MTP (multi-token
// prediction) layer. As in GGUF files, they are named as one more layer after the model's last.
#pragma once

#include <optional>
#include <string>

#include "engine/checkpoint/published_tensors.h"

namespace reprise {

// Names within the layer. Files have one matrix for an embedding and a hidden row side by side, and
// the model takes its two halves.
inline constexpr char kDraftingInputTensor[] = "nextn.eh_proj.weight";
inline constexpr char kEmbeddingHalfTensor[] = "nextn.embedding_proj.weight";
inline constexpr char kHiddenHalfTensor[] = "nextn.hidden_proj.weight";

// What the names of the layer's tensors begin with.
std::string DraftingLayerPrefix(const ModelConfig& config);

// Gives a folder's "mtp." tensors those names.
void RenameDraftingTensors(const ModelConfig& config, StoredTensors& tensors);

// Empty unless `weight`, which is a full Hugging Face name, is one of the two halves.
std::optional<Recipe> DraftingInputRecipe(const PublishedTensors& tensors,
                                          const std::string& weight);

}  // namespace reprise
