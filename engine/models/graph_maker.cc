#include "engine/models/graph_maker.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/drafting_tensors.h"
#include "engine/models/recorded_model.h"

namespace reprise {
namespace {

// Such as "sliding expert layer".
std::string NameOf(LayerKind kind) {
  return Cat(kind.shares_kv ? "KV-sharing " : "", kind.slides ? "sliding " : "",
             kind.is_recurrent ? "recurrent " : "", kind.has_experts ? "expert " : "", "layer");
}

// Drops the ops that follow the graph's KvWrite, and the slots that were declared for them.
void EndAtKvWrite(Graph& graph) {
  while (!std::holds_alternative<op::KvWrite>(graph.ops.back())) graph.ops.pop_back();
  while (!graph.LifetimeOf(static_cast<SlotId>(graph.slots.size() - 1))) graph.slots.pop_back();
}

}  // namespace

GraphMaker::GraphMaker(const Family& family, ModelConfig config)
    : family_(family), config_(std::move(config)) {
  // A configuration that no reader made, such as a random model's, may leave settings out.
  for (const FamilySetting& setting : family.format.settings) {
    config_.family_settings.try_emplace(setting.key, setting.default_value);
  }
}

absl::StatusOr<Graph> GraphMaker::Embed() {
  Recorder recorder("embed");
  Blocks blocks(recorder, computed_, config_);
  recorder.Output(RecordedModel::kOutput, Embedding(blocks));
  return std::move(recorder).Finish();
}

absl::StatusOr<Graph> GraphMaker::Layer(LayerKind kind) {
  Recorder recorder(NameOf(kind));
  Blocks blocks(recorder, computed_, config_, kind);
  const SlotId x = recorder.Input(RecordedModel::kInput, config_.hidden_size);
  recorder.Output(RecordedModel::kOutput, family_.layer(blocks, x));
  return std::move(recorder).Finish();
}

absl::StatusOr<Graph> GraphMaker::FinalNorm() {
  Recorder recorder("final norm");
  Blocks blocks(recorder, computed_, config_);
  const SlotId x = recorder.Input(RecordedModel::kInput, config_.hidden_size);
  recorder.Output(RecordedModel::kOutput, blocks.Norm("model.norm", x, config_.hidden_size));
  return std::move(recorder).Finish();
}

absl::StatusOr<Graph> GraphMaker::Head(int vocabulary, bool follows_final_norm) {
  Recorder recorder("head");
  Blocks blocks(recorder, computed_, config_);
  const SlotId x =
      recorder.GatherOutputs(recorder.Input(RecordedModel::kInput, config_.hidden_size));
  Sample(blocks, follows_final_norm ? x : blocks.Norm("model.norm", x, config_.hidden_size),
         vocabulary);
  return std::move(recorder).Finish();
}

absl::StatusOr<Graph> GraphMaker::DraftingKeys() {
  Recorder recorder("drafting layer's cache");
  Blocks blocks = DraftingBlocks(recorder);
  DraftingLayer(blocks,
                recorder.PreviousRow(recorder.Input(RecordedModel::kInput, config_.hidden_size)));
  ASSIGN_OR_RETURN(Graph graph, std::move(recorder).Finish());
  EndAtKvWrite(graph);
  return graph;
}

absl::StatusOr<Graph> GraphMaker::DraftingStep(int vocabulary) {
  Recorder recorder("drafting layer");
  Blocks blocks = DraftingBlocks(recorder);
  SlotId x = DraftingLayer(blocks, recorder.RecallPreviousRow(config_.hidden_size));
  x = blocks.Norm("nextn.shared_head_norm", x, config_.hidden_size);
  recorder.KeepPreviousRow(x);
  Sample(blocks, recorder.GatherOutputs(x), vocabulary);
  return std::move(recorder).Finish();
}

Blocks GraphMaker::DraftingBlocks(Recorder& recorder) {
  return {recorder, computed_, config_, {.has_experts = config_.experts.count > 0, .drafts = true}};
}

SlotId GraphMaker::Embedding(Blocks& b) const {
  Recorder& r = b.recorder();
  const SlotId x = r.Embed(r.Matrix(kEmbeddingTensor, config_.embedding_rows, config_.hidden_size));
  return family_.after_embedding != nullptr ? family_.after_embedding(b, x) : x;
}

SlotId GraphMaker::DraftingLayer(Blocks& b, SlotId previous_row) const {
  Recorder& r = b.recorder();
  const int size = config_.hidden_size;
  const auto project = [&](const char* norm, SlotId x, const char* matrix) {
    const SlotId normed = b.Norm(norm, x, size);
    return r.Linear(normed, r.Matrix(matrix, size, size));
  };
  const SlotId of_token = project("nextn.enorm", Embedding(b), kEmbeddingHalfTensor);
  return family_.layer(b, b.Add(of_token, project("nextn.hnorm", previous_row, kHiddenHalfTensor)));
}

void GraphMaker::Sample(Blocks& b, SlotId normed, int vocabulary) const {
  Recorder& r = b.recorder();
  SlotId x = family_.before_output != nullptr ? family_.before_output(b, normed) : normed;
  x = r.Linear(x, r.Matrix(config_.tied_embeddings ? kEmbeddingTensor : kOutputTensor,
                           config_.embedding_rows, config_.hidden_size));
  r.Sample(family_.after_output != nullptr ? family_.after_output(b, x) : x, vocabulary);
}

}  // namespace reprise
