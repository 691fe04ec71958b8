#include "engine/checkpoint/layer_shares.h"

#include <charconv>
#include <string_view>

#include "engine/base/status.h"
#include "engine/checkpoint/weight_views.h"

namespace reprise {
namespace {

// `shape` is that of the share.
absl::StatusOr<WeightSource> FindShare(const PublishedTensors& tensors, const std::string& whole,
                                       int layer, Shape shape) {
  const int layers = tensors.config().layers;
  if (whole.ends_with(kLayerEmbeddingTensor)) {
    return tensors.packed().FindColumns(tensors.StoredName(whole),
                                        {shape.rows, layers * shape.width}, layer * shape.width,
                                        shape.width);
  }
  ASSIGN_OR_RETURN(const WeightSource all, tensors.Find(whole, {layers * shape.rows, shape.width}));
  return PickedRows(all, shape.rows,
                    [first = layer * shape.rows](int64_t row) { return first + row; });
}

}  // namespace

std::optional<Recipe> LayerShareRecipe(const PublishedTensors& tensors, const std::string& weight) {
  constexpr std::string_view kPrefix = "model.layers.";
  for (const char* ending : {kLayerEmbeddingTensor, kLayerProjectionTensor}) {
    if (!weight.starts_with(kPrefix) || !weight.ends_with(ending)) continue;
    const std::string whole = Cat("model.", ending);
    int layer = 0;
    std::from_chars(weight.data() + kPrefix.size(), weight.data() + weight.size(), layer);
    return Recipe{{whole}, std::bind_front(FindShare, std::cref(tensors), whole, layer)};
  }
  return std::nullopt;
}

}  // namespace reprise
