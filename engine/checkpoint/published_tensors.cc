#include "engine/checkpoint/published_tensors.h"

#include <algorithm>
#include <iterator>

#include "engine/base/status.h"
#include "engine/checkpoint/drafting_tensors.h"
#include "engine/checkpoint/hybrid_tensors.h"
#include "engine/checkpoint/layer_shares.h"
#include "engine/checkpoint/weight_views.h"

namespace reprise {

absl::StatusOr<WeightSource> PublishedTensors::Find(const std::string& name, Shape shape) const {
  ASSIGN_OR_RETURN(WeightSource source, tensors_.Find(StoredName(name), shape));
  // A DeltaNet's own norm is stored as it is.
  const bool adds_one = format_.norms_add_one && name.ends_with("norm.weight") &&
                        !name.ends_with("linear_attn.norm.weight");
  if (!adds_one) return source;
  return DerivedVector(source, shape.width,
                       [](const std::vector<float>& stored, int64_t i) { return 1 + stored[i]; });
}

std::set<std::string> PublishedTensors::SourcesOf(const std::vector<std::string>& weights) const {
  std::set<std::string> names;
  for (const std::string& weight : weights) {
    for (const std::string& source : RecipeOf(weight).sources) {
      std::ranges::move(tensors_.StoredNamesOf(StoredName(source)),
                        std::inserter(names, names.end()));
    }
  }
  return names;
}

Recipe PublishedTensors::RecipeOf(const std::string& weight) const {
  for (const auto special : {LayerShareRecipe, HybridRecipe, DraftingInputRecipe}) {
    if (std::optional<Recipe> recipe = special(*this, weight)) return *std::move(recipe);
  }
  return {{weight}, [this, weight](Shape shape) { return Find(weight, shape); }};
}

}  // namespace reprise
