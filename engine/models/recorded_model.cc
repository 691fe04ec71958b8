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

absl::StatusOr<Graph> RecordEmbed(const ModelConfig& config) {
  Recorder recorder("embed");
  const SlotId table = recorder.Matrix(kEmbeddingTensor, config.embedding_rows, config.hidden_size);
  recorder.Output(RecordedModel::kOutput, recorder.Embed(table));
  return std::move(recorder).Finish();
}

absl::StatusOr<Graph> RecordLayer(ModelConfig config) {
  ASSIGN_OR_RETURN(const int index, FindFamily(FamilyFormats(), config.architecture));
  const Family& family = Families()[index];
  // A configuration that no reader made, such as a random model's, may leave settings out.
  for (const FamilySetting& setting : family.format.settings) {
    config.family_settings.try_emplace(setting.key, setting.default_value);
  }
  Recorder recorder("layer");
  Blocks blocks(recorder, config);
  const SlotId x = recorder.Input(RecordedModel::kInput, config.hidden_size);
  recorder.Output(RecordedModel::kOutput, family.layer(blocks, x));
  return std::move(recorder).Finish();
}

absl::StatusOr<Graph> RecordHead(const ModelConfig& config, int vocabulary) {
  if (vocabulary > config.embedding_rows) {
    return InvalidArgument("the tokenizer has ", vocabulary, " tokens, but config.json's ",
                           "vocab_size is ", config.embedding_rows, "; are they of one model?");
  }
  Recorder recorder("head");
  SlotId x = recorder.GatherOutputs(recorder.Input(RecordedModel::kInput, config.hidden_size));
  x = Blocks(recorder, config).Norm("model.norm", x, config.hidden_size);
  const SlotId matrix = recorder.Matrix(config.tied_embeddings ? kEmbeddingTensor : kOutputTensor,
                                        config.embedding_rows, config.hidden_size);
  recorder.Sample(recorder.Linear(x, matrix), vocabulary);
  return std::move(recorder).Finish();
}

// Adds to `model.weights` the weights that one replay of `graph` needs.
absl::Status FindWeights(const Checkpoint& checkpoint, int graph, int layer, RecordedModel& model) {
  for (const SlotId id : WeightSlotsOf(model.graphs[graph])) {
    const Slot& slot = model.graphs[graph][id];
    const std::string name = model.TensorName(graph, layer, id);
    if (model.weights.contains(name)) continue;
    ASSIGN_OR_RETURN(WeightSource source, name == kRopeFrequencies
                                              ? RopeFrequencies(model.config)
                                              : checkpoint.find_tensor(name, slot.shape));
    model.weights.emplace(name, Weight{slot.kind, std::move(source)});
  }
  return absl::OkStatus();
}

}  // namespace

std::string RecordedModel::TensorName(int graph, int layer, SlotId slot) const {
  const std::string& name = graphs[graph][slot].name;
  return graph == kLayer && name != kRopeFrequencies ? Cat("model.layers.", layer, ".", name)
                                                     : name;
}

absl::StatusOr<RecordedModel> RecordModel(const Checkpoint& checkpoint, int vocabulary) {
  RecordedModel model{.config = checkpoint.config, .graphs = std::vector<Graph>(3)};
  ASSIGN_OR_RETURN(model.graphs[RecordedModel::kEmbed], RecordEmbed(model.config));
  ASSIGN_OR_RETURN(model.graphs[RecordedModel::kLayer], RecordLayer(model.config));
  ASSIGN_OR_RETURN(model.graphs[RecordedModel::kHead], RecordHead(model.config, vocabulary));

  RETURN_IF_ERROR(FindWeights(checkpoint, RecordedModel::kEmbed, 0, model));
  for (int layer = 0; layer < model.config.layers; ++layer) {
    RETURN_IF_ERROR(FindWeights(checkpoint, RecordedModel::kLayer, layer, model));
  }
  RETURN_IF_ERROR(FindWeights(checkpoint, RecordedModel::kHead, 0, model));
  if (checkpoint.check_all_used) {
    const auto names = std::views::keys(model.weights);
    RETURN_IF_ERROR(checkpoint.check_all_used({names.begin(), names.end()}));
  }
  return model;
}

std::vector<SlotId> WeightSlotsOf(const Graph& graph) {
  std::vector<SlotId> slots = graph.SlotsOf(SlotKind::kMatrix);
  std::ranges::copy(graph.SlotsOf(SlotKind::kVector), std::back_inserter(slots));
  std::ranges::sort(slots);
  return slots;
}

}  // namespace reprise
