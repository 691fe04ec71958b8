#include "engine/models/recorded_model.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "engine/base/status.h"
#include "engine/checkpoint/weight_views.h"
#include "engine/graph/permute_input.h"
#include "engine/graph/recorder.h"
#include "engine/models/blocks.h"
#include "engine/models/families.h"

namespace reprise {
namespace {

// Such as "sliding expert layer".
std::string NameOf(LayerKind kind) {
  return Cat(kind.shares_kv ? "KV-sharing " : "", kind.slides ? "sliding " : "",
             kind.is_recurrent ? "recurrent " : "", kind.has_experts ? "expert " : "", "layer");
}

// Records a model's graphs, and collects the vectors that they compute.
class GraphMaker {
 public:
  GraphMaker(const Family& family, ModelConfig config)
      : family_(family), config_(std::move(config)) {
    // A configuration that no reader made, such as a random model's, may leave settings out.
    for (const FamilySetting& setting : family.format.settings) {
      config_.family_settings.try_emplace(setting.key, setting.default_value);
    }
  }

  const ComputedVectors& computed() const { return computed_; }

  absl::StatusOr<Graph> Embed() {
    Recorder recorder("embed");
    Blocks blocks(recorder, computed_, config_);
    SlotId x = recorder.Embed(
        recorder.Matrix(kEmbeddingTensor, config_.embedding_rows, config_.hidden_size));
    if (family_.after_embedding != nullptr) x = family_.after_embedding(blocks, x);
    recorder.Output(RecordedModel::kOutput, x);
    return std::move(recorder).Finish();
  }

  absl::StatusOr<Graph> Layer(LayerKind kind) {
    Recorder recorder(NameOf(kind));
    Blocks blocks(recorder, computed_, config_, kind);
    const SlotId x = recorder.Input(RecordedModel::kInput, config_.hidden_size);
    recorder.Output(RecordedModel::kOutput, family_.layer(blocks, x));
    return std::move(recorder).Finish();
  }

  absl::StatusOr<Graph> Head(int vocabulary) {
    if (vocabulary > config_.embedding_rows) {
      return InvalidArgument("the tokenizer has ", vocabulary, " tokens, but config.json's ",
                             "vocab_size is ", config_.embedding_rows, "; are they of one model?");
    }
    Recorder recorder("head");
    Blocks blocks(recorder, computed_, config_);
    SlotId x = recorder.GatherOutputs(recorder.Input(RecordedModel::kInput, config_.hidden_size));
    x = blocks.Norm("model.norm", x, config_.hidden_size);
    if (family_.before_output != nullptr) x = family_.before_output(blocks, x);
    x = recorder.Linear(x,
                        recorder.Matrix(config_.tied_embeddings ? kEmbeddingTensor : kOutputTensor,
                                        config_.embedding_rows, config_.hidden_size));
    if (family_.after_output != nullptr) x = family_.after_output(blocks, x);
    recorder.Sample(x, vocabulary);
    return std::move(recorder).Finish();
  }

 private:
  const Family& family_;
  ModelConfig config_;
  ComputedVectors computed_;
};

// Fills in the model's graphs, parts and computed weights. Each kind of layer is recorded once.
absl::Status RecordGraphs(RecordedModel& model, int vocabulary) {
  const ModelConfig& config = model.config;
  ASSIGN_OR_RETURN(const int family, FindFamily(FamilyFormats(), config.architecture));
  GraphMaker maker(Families()[family], config);
  ASSIGN_OR_RETURN(model.graphs.emplace_back(), maker.Embed());
  model.parts.push_back({0});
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
  model.parts.push_back({static_cast<int>(model.graphs.size())});
  ASSIGN_OR_RETURN(model.graphs.emplace_back(), maker.Head(vocabulary));
  for (const auto& [name, values] : maker.computed()) {
    model.weights.emplace(name, Weight{SlotKind::kVector, ConstantVector(values)});
  }
  return absl::OkStatus();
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

// The model's weights, and the projections that files keep for layers that share keys and values,
// although no implementation reads them.
std::vector<std::string> ExpectedTensorsOf(const RecordedModel& model) {
  const auto used = std::views::keys(model.weights);
  std::vector<std::string> names(used.begin(), used.end());
  const ModelConfig& config = model.config;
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

}  // namespace

std::string RecordedModel::TensorName(const Part& part, SlotId slot) const {
  const std::string& name = graphs[part.graph][slot].name;
  const bool is_shared = name.starts_with("model.") || name.starts_with(kComputedPrefix);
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

absl::StatusOr<RecordedModel> RecordModel(const Checkpoint& checkpoint, int vocabulary) {
  RecordedModel model{.config = checkpoint.config};
  RETURN_IF_ERROR(RecordGraphs(model, vocabulary));
  for (const RecordedModel::Part& part : model.parts) {
    RETURN_IF_ERROR(FindWeights(checkpoint, part, model));
  }
  if (checkpoint.check_all_used)
    RETURN_IF_ERROR(checkpoint.check_all_used(ExpectedTensorsOf(model)));
  for (int graph = 0; graph < std::ssize(model.graphs); ++graph) AddColumnOrders(model, graph);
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
  std::vector<SlotId> slots = graph.SlotsOf(SlotKind::kMatrix);
  std::ranges::copy(graph.SlotsOf(SlotKind::kVector), std::back_inserter(slots));
  std::ranges::sort(slots);
  return slots;
}

}  // namespace reprise
