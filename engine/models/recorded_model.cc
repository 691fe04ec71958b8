#include "engine/models/recorded_model.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "engine/base/status.h"
#include "engine/graph/recorder.h"
#include "engine/models/blocks.h"
#include "engine/models/families.h"
#include "engine/models/rope.h"

namespace reprise {
namespace {

absl::StatusOr<Graph> RecordEmbed(const Family& family, const ModelConfig& config) {
  Recorder recorder("embed");
  Blocks blocks(recorder, config);
  SlotId x =
      recorder.Embed(recorder.Matrix(kEmbeddingTensor, config.embedding_rows, config.hidden_size));
  if (family.after_embedding != nullptr) x = family.after_embedding(blocks, x);
  recorder.Output(RecordedModel::kOutput, x);
  return std::move(recorder).Finish();
}

absl::StatusOr<Graph> RecordLayer(const Family& family, const ModelConfig& config, LayerKind kind) {
  Recorder recorder(kind.has_experts ? "expert layer" : "layer");
  Blocks blocks(recorder, config, kind);
  const SlotId x = recorder.Input(RecordedModel::kInput, config.hidden_size);
  recorder.Output(RecordedModel::kOutput, family.layer(blocks, x));
  return std::move(recorder).Finish();
}

absl::StatusOr<Graph> RecordHead(const Family& family, const ModelConfig& config, int vocabulary) {
  if (vocabulary > config.embedding_rows) {
    return InvalidArgument("the tokenizer has ", vocabulary, " tokens, but config.json's ",
                           "vocab_size is ", config.embedding_rows, "; are they of one model?");
  }
  Recorder recorder("head");
  Blocks blocks(recorder, config);
  SlotId x = recorder.GatherOutputs(recorder.Input(RecordedModel::kInput, config.hidden_size));
  x = blocks.Norm("model.norm", x, config.hidden_size);
  if (family.before_output != nullptr) x = family.before_output(blocks, x);
  const SlotId matrix = recorder.Matrix(config.tied_embeddings ? kEmbeddingTensor : kOutputTensor,
                                        config.embedding_rows, config.hidden_size);
  recorder.Sample(recorder.Linear(x, matrix), vocabulary);
  return std::move(recorder).Finish();
}

// Fills in the model's graphs and parts. Each kind of layer is recorded once.
absl::Status RecordGraphs(RecordedModel& model, int vocabulary) {
  ASSIGN_OR_RETURN(const int index, FindFamily(FamilyFormats(), model.config.architecture));
  const Family& family = Families()[index];
  // A configuration that no reader made, such as a random model's, may leave settings out.
  ModelConfig config = model.config;
  for (const FamilySetting& setting : family.format.settings) {
    config.family_settings.try_emplace(setting.key, setting.default_value);
  }

  ASSIGN_OR_RETURN(model.graphs.emplace_back(), RecordEmbed(family, config));
  model.parts.push_back({0});
  std::map<LayerKind, int> graph_of_kind;
  for (int layer = 0; layer < config.layers; ++layer) {
    const LayerKind kind = config.KindOf(layer);
    if (graph_of_kind.try_emplace(kind, std::ssize(model.graphs)).second) {
      ASSIGN_OR_RETURN(model.graphs.emplace_back(), RecordLayer(family, config, kind));
    }
    model.parts.push_back({graph_of_kind.at(kind), layer});
  }
  model.parts.push_back({static_cast<int>(model.graphs.size())});
  ASSIGN_OR_RETURN(model.graphs.emplace_back(), RecordHead(family, config, vocabulary));
  return absl::OkStatus();
}

// Adds to `model.weights` the weights that one part needs.
absl::Status FindWeights(const Checkpoint& checkpoint, const RecordedModel::Part& part,
                         RecordedModel& model) {
  for (const SlotId id : WeightSlotsOf(model.graphs[part.graph])) {
    const Slot& slot = model.graphs[part.graph][id];
    const std::string name = model.TensorName(part, id);
    if (model.weights.contains(name)) continue;
    ASSIGN_OR_RETURN(WeightSource source, name == kRopeFrequencies
                                              ? RopeFrequencies(model.config)
                                              : checkpoint.find_tensor(name, slot.shape));
    model.weights.emplace(name, Weight{slot.kind, std::move(source)});
  }
  return absl::OkStatus();
}

}  // namespace

std::string RecordedModel::TensorName(const Part& part, SlotId slot) const {
  const std::string& name = graphs[part.graph][slot].name;
  return part.layer && name != kRopeFrequencies ? Cat("model.layers.", *part.layer, ".", name)
                                                : name;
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
  if (checkpoint.check_all_used) {
    const auto names = std::views::keys(model.weights);
    RETURN_IF_ERROR(checkpoint.check_all_used({names.begin(), names.end()}));
  }
  return model;
}

std::vector<Shape> KvPoolsOf(const RecordedModel& model) {
  std::vector<Shape> pools;
  for (const RecordedModel::Part& part : model.parts) {
    const Graph& graph = model.graphs[part.graph];
    for (const SlotId id : graph.SlotsOf(SlotKind::kKvPool)) pools.push_back(graph[id].shape);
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
