#include "engine/models/random_adapter.h"

#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/checkpoint/hybrid_tensors.h"
#include "engine/checkpoint/identity.h"
#include "engine/checkpoint/json_fields.h"
#include "engine/checkpoint/random.h"

namespace reprise {

absl::StatusOr<Adapter> RandomAdapter(std::string name, std::string_view kind,
                                      const RecordedModel& model) {
  absl::string_view digits = absl::StripPrefix({kind.data(), kind.size()}, "random:");
  const Encoding encoding = absl::ConsumeSuffix(&digits, ":f32") ? Encoding::kF32 : Encoding::kBf16;
  int rank = 0;
  if (!absl::SimpleAtoi(digits, &rank) || rank < 1 || rank > kMaxAdapterRank) {
    return InvalidArgument("expected random:RANK or random:RANK:f32, with a rank from 1 to ",
                           kMaxAdapterRank, ", found ", Quoted(Cat(kind)));
  }
  Adapter adapter = {.name = std::move(name)};
  adapter.digest = Digest(adapter.name, Digest(kind, 0));
  const auto draw = [&](const std::string& tensor, Shape shape) {
    return RandomTensor(adapter.name + tensor, shape, encoding, {0, std::sqrt(3.0 / shape.width)});
  };
  for (const auto& [matrix, weight] : model.weights) {
    const auto has = [&](const char* part) { return matrix.find(part) != matrix.npos; };
    if (!matrix.ends_with("_proj.weight") || !(has("_attn.") || has(".mlp.")) || has(".experts.") ||
        !HybridRowPicks(model.config, matrix, [](const std::string&) { return true; }).empty()) {
      continue;
    }
    const Shape shape = weight.source.shape;
    adapter.modules[matrix] = {draw(matrix + "a", {rank, shape.width}),
                               draw(matrix + "b", {shape.rows, rank}), /*scale=*/0.25F};
  }
  return adapter;
}

}  // namespace reprise
