#include "engine/models/recorded_model.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "engine/base/status.h"
#include "engine/checkpoint/weight_views.h"
#include "engine/graph/permute_input.h"
#include "engine/models/adapters.h"
#include "engine/models/graph_maker.h"

namespace reprise {
namespace {

// Adds a graph that one part replays.
absl::Status AddPart(absl::StatusOr<Graph> graph, RecordedModel& model,
                     std::optional<int> layer = {}) {
  model.parts.push_back({static_cast<int>(model.graphs.size()), layer});
  ASSIGN_OR_RETURN(model.graphs.emplace_back(), std::move(graph));
  return absl::OkStatus();
}

// Each kind of layer is recorded once.
absl::Status AddLayers(GraphMaker& maker, RecordedModel& model) {
  const ModelConfig& config = model.config;
  std::map<LayerKind, int> graph_of_kind;
  std::map<int, int> pool_of_writer;
  for (int layer = 0; layer < config.layers; ++layer) {
    const LayerKind kind = config.KindOf(layer);
    if (graph_of_kind.try_emplace(kind, std::ssize(model.graphs)).second) {
      ASSIGN_OR_RETURN(model.graphs.emplace_back(), maker.Layer(kind));
    }
    model.parts.push_back({graph_of_kind.at(kind), layer});
    if (kind.is_recurrent) continue;
    const std::optional<int> writer = config.KvSourceOf(layer);
    if (!writer) {
      return InvalidArgument("layer ", layer, " shares keys and values, but no earlier layer with ",
                             "its kind of attention has any");
    }
    model.parts.back().kv_pool =
        pool_of_writer.try_emplace(*writer, std::ssize(pool_of_writer)).first->second;
  }
  return absl::OkStatus();
}

// Fills in the model's graphs and parts.
absl::Status AddParts(GraphMaker& maker, const Checkpoint& checkpoint, int vocabulary, bool drafts,
                      RecordedModel& model) {
  RETURN_IF_ERROR(AddPart(maker.Embed(), model));
  RETURN_IF_ERROR(AddLayers(maker, model));
  if (checkpoint.embedding.ok() || drafts) {
    model.final_norm_part = std::ssize(model.parts);
    RETURN_IF_ERROR(AddPart(maker.FinalNorm(), model));
  }
  if (drafts) {
    const auto pool = static_cast<int>(KvPoolsOf(model).size());
    RETURN_IF_ERROR(AddPart(maker.DraftingKeys(), model, model.config.layers));
    model.parts.back().kv_pool = pool;
  }
  if (!checkpoint.generates) return absl::OkStatus();
  return AddPart(maker.Head(vocabulary, model.final_norm_part.has_value()), model);
}

// Only such a matrix can have its input permuted.
bool IsForOneMatmul(const Graph& graph, SlotId id) {
  const std::vector<int> readers = graph.ReadersOf(id);
  if (graph[id].kind != SlotKind::kMatrix || readers.size() != 1) return false;
  const Op& reader = graph.ops[readers.front()];
  return std::holds_alternative<op::Linear>(reader) ||
         std::holds_alternative<op::ExpertLinear>(reader);
}

// Adds to `model.weights` the weights that one part needs.
absl::Status FindWeights(const Checkpoint& checkpoint, const RecordedModel::Part& part,
                         RecordedModel& model) {
  for (const SlotId id : WeightSlotsOf(model.graphs[part.graph])) {
    const Slot& slot = model.graphs[part.graph][id];
    const std::string name = model.TensorName(part, id);
    if (model.weights.contains(name)) continue;
    ASSIGN_OR_RETURN(WeightSource source, checkpoint.find_tensor(name, slot.shape));
    if (source.column_order != nullptr && !IsForOneMatmul(model.graphs[part.graph], id)) {
      return InvalidArgument(name, ": expected no activation order (g_idx) in an embedding or a ",
                             "vector, found one");
    }
    model.weights.emplace(name, Weight{slot.kind, std::move(source)});
  }
  return absl::OkStatus();
}

absl::Status FindAllWeights(const Checkpoint& checkpoint, const ComputedVectors& computed,
                            RecordedModel& model) {
  for (const auto& [name, values] : computed)
    model.weights.emplace(name, Weight{SlotKind::kVector, ConstantVector(values)});
  for (const RecordedModel::Part& part : model.parts)
    RETURN_IF_ERROR(FindWeights(checkpoint, part, model));
  return absl::OkStatus();
}

// The projections that files keep for layers that share keys and values, although no implementation
// reads them.
std::vector<std::string> UnreadTensorsOf(const ModelConfig& config) {
  std::vector<std::string> names;
  for (int layer = config.layers - config.kv_sharing.layers; layer < config.layers; ++layer) {
    for (const char* module : {"k_proj", "v_proj", "k_norm"}) {
      names.push_back(Cat("model.layers.", layer, ".self_attn.", module, ".weight"));
    }
  }
  return names;
}

// Permutes the input of each of a graph's matrices that has a column order in some layer. In the
// other layers, the order leaves every column in its place.
void AddColumnOrders(RecordedModel& model, int graph) {
  auto parts = model.parts | std::views::filter([=](const auto& p) { return p.graph == graph; });
  for (const SlotId matrix : model.graphs[graph].SlotsOf(SlotKind::kMatrix)) {
    const auto order_in = [&](const RecordedModel::Part& part) {
      return model.WeightOf(part, matrix).source.column_order.get();
    };
    if (std::ranges::none_of(parts, order_in)) continue;
    const SlotId order = PermuteInputOf(matrix, model.graphs[graph]);
    const int64_t width = model.graphs[graph].width(matrix);
    for (const RecordedModel::Part& part : parts) {
      const WeightSource* own = order_in(part);
      model.weights.emplace(
          model.TensorName(part, order),
          Weight{SlotKind::kVector,
                 own != nullptr ? *own
                                : UnchangedOrder(width, model.graphs[graph].width(order) / width)});
    }
  }
}

absl::StatusOr<RecordedModel> RecordDraftingLayer(GraphMaker& maker, const Checkpoint& checkpoint,
                                                  int vocabulary) {
  RecordedModel layer{.config = checkpoint.config};
  RETURN_IF_ERROR(AddPart(maker.DraftingStep(vocabulary), layer, layer.config.layers));
  RETURN_IF_ERROR(FindAllWeights(checkpoint, maker.computed(), layer));
  AddColumnOrders(layer, 0);
  return layer;
}

}  // namespace

std::string RecordedModel::TensorName(const Part& part, SlotId slot) const {
  const std::string& name = graphs[part.graph][slot].name;
  const bool is_shared =
      name.starts_with("model.") || name == kOutputTensor || name.starts_with(kComputedPrefix);
  return part.layer && !is_shared ? Cat("model.layers.", *part.layer, ".", name) : name;
}

int64_t RecordedModel::ExpertBytes() const {
  int64_t bytes = 0;
  for (const Part& part : parts) {
    for (const Op& op : graphs[part.graph].ops) {
      const auto* linear = std::get_if<op::ExpertLinear>(&op);
      if (linear != nullptr) bytes += WeightOf(part, linear->weights).loaded_bytes();
    }
  }
  return bytes;
}

absl::StatusOr<RecordedModel> RecordModel(const Checkpoint& checkpoint, int vocabulary,
                                          const RecordOptions& options) {
  const ModelConfig& config = checkpoint.config;
  ASSIGN_OR_RETURN(const int family, FindFamily(FamilyFormats(), config.architecture));
  if (vocabulary > config.embedding_rows) {
    return InvalidArgument("the tokenizer has ", vocabulary, " tokens, but config.json's ",
                           "vocab_size is ", config.embedding_rows, "; are they of one model?");
  }
  GraphMaker maker(Families()[family], config);
  RecordedModel model{.config = config};
  RETURN_IF_ERROR(AddParts(maker, checkpoint, vocabulary, options.with_drafting_layer, model));
  RETURN_IF_ERROR(FindAllWeights(checkpoint, maker.computed(), model));
  std::vector<std::string> expected = UnreadTensorsOf(config);
  std::ranges::copy(std::views::keys(model.weights), std::back_inserter(expected));
  if (checkpoint.check_all_used) RETURN_IF_ERROR(checkpoint.check_all_used(expected));
  RETURN_IF_ERROR(AddAdapters(options.adapters, UnreadTensorsOf(config), model));
  for (int graph = 0; graph < std::ssize(model.graphs); ++graph) AddColumnOrders(model, graph);
  if (options.with_drafting_layer) {
    ASSIGN_OR_RETURN(RecordedModel layer, RecordDraftingLayer(maker, checkpoint, vocabulary));
    model.drafting_layer = std::make_shared<const RecordedModel>(std::move(layer));
  }
  return model;
}

std::vector<KvPoolShape> KvPoolsOf(const RecordedModel& model) {
  std::vector<KvPoolShape> pools;
  for (const RecordedModel::Part& part : model.parts) {
    const Graph& graph = model.graphs[part.graph];
    for (const Op& op : graph.ops) {
      const auto* write = std::get_if<op::KvWrite>(&op);
      if (write != nullptr) pools.push_back({graph[write->pool].shape, write->window});
    }
  }
  return pools;
}

std::vector<SlotId> WeightSlotsOf(const Graph& graph) {
  std::vector<SlotId> slots;
  for (const SlotKind kind : kWeightKinds)
    std::ranges::copy(graph.SlotsOf(kind), std::back_inserter(slots));
  std::ranges::sort(slots);
  return slots;
}

}  // namespace reprise
