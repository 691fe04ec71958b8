#include "engine/checkpoint/quantized.h"

#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/checkpoint/expert_tensors.h"
#include "engine/checkpoint/hybrid_tensors.h"
#include "engine/checkpoint/identity.h"
#include "engine/checkpoint/weight_views.h"

namespace reprise {
namespace {

std::optional<Encoding> EncodingFor(int64_t width, Encoding wanted) {
  for (const Encoding encoding : {wanted, Encoding::kQ8_0}) {
    if (width % BlockValues(encoding) == 0) return encoding;
  }
  return std::nullopt;
}

}  // namespace

bool StaysFloat(const std::string& name, Encoding wanted) {
  // These are small. An error in a router changes which experts run, and one in a DeltaNet's gates
  // stays in its state.
  if (name.ends_with(kRouterTensor) || name.ends_with(kDeltaGatesTensor)) return true;
  // As in published FP8 checkpoints. FP8's four significant bits would go straight into the logits.
  return IsFp8(wanted) && (name == kEmbeddingTensor || name == kOutputTensor);
}

absl::StatusOr<Checkpoint> Quantized(Checkpoint checkpoint, Encoding encoding) {
  if (checkpoint.is_quantized) {
    return InvalidArgument("--quantize: expected float weights, found a model that is quantised ",
                           "already; leave the flag out, or use the model's BF16 or F16 file");
  }
  checkpoint.is_quantized = true;
  checkpoint.identity =
      IdentityOf(checkpoint, Digest(checkpoint.identity + Cat(EncodingName(encoding))));
  checkpoint.find_tensor = [find = std::move(checkpoint.find_tensor), encoding](
                               const std::string& name,
                               Shape shape) -> absl::StatusOr<WeightSource> {
    ASSIGN_OR_RETURN(WeightSource source, find(name, shape));
    const std::optional<Encoding> fitting = EncodingFor(shape.width, encoding);
    if (shape.rows == 1 || !fitting || StaysFloat(name, encoding)) return source;
    return Converted(source, *fitting);
  };
  return checkpoint;
}

std::string FallbackNote(const ModelConfig& config, Encoding encoding) {
  std::vector<std::string> notes;
  std::set widths = {config.hidden_size};
  for (int layer = 0; layer < config.layers; ++layer) {
    const LayerKind kind = config.KindOf(layer);
    const ModelConfig own = config.ForKind(kind);
    if (kind.has_experts && own.experts.shared_mlp_size > 0)
      widths.insert(own.experts.shared_mlp_size);
    widths.insert({kind.is_recurrent && own.delta_net ? own.delta_net->out_width()
                                                      : own.query_heads * own.head_size,
                   kind.has_experts ? own.experts.mlp_size : own.mlp_size});
  }
  for (const int width : widths) {
    const std::optional<Encoding> fitting = EncodingFor(width, encoding);
    if (fitting == encoding) continue;
    notes.push_back(Cat("matrices of width ", width, ", not a multiple of ",
                        BlockValues(fitting ? encoding : Encoding::kQ8_0), ", ",
                        fitting ? Cat("get ", EncodingName(*fitting)) : "stay float"));
  }
  if (notes.empty()) return "";
  return Cat("--quantize ", EncodingName(encoding), ": ", absl::StrJoin(notes, "; "));
}

}  // namespace reprise
