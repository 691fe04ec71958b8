// A model's three graphs (embed, layer and head), and where to read each weight that they declare.
// No weight has been read yet, and no back end is involved.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/graph/graph.h"
#include "engine/graph/weight_source.h"

namespace reprise {

struct Weight {
  SlotKind kind;  // A matrix or a vector.
  WeightSource source;

  // On a device a vector is FP32, and a matrix keeps its encoding.
  Encoding loaded_encoding() const {
    return kind == SlotKind::kVector ? Encoding::kF32 : source.encoding;
  }
  int64_t loaded_bytes() const {
    return source.shape.rows * EncodedBytes(loaded_encoding(), source.shape.width);
  }
};

struct RecordedModel {
  // Indices into `graphs`. A graph's hidden slots are named kInput and kOutput: embed has only the
  // output, and head only the input.
  static constexpr int kEmbed = 0, kLayer = 1, kHead = 2;
  static constexpr std::string_view kInput = "hidden_in", kOutput = "hidden_out";

  ModelConfig config;
  std::vector<Graph> graphs;  // Unfused.
  // By tensor name. Slots that share a weight, as tied embeddings do, share its entry.
  std::map<std::string, Weight> weights;

  // How many times a step replays a graph.
  int ReplaysOf(int graph) const { return graph == kLayer ? config.layers : 1; }

  // The Hugging Face name of the tensor for a matrix or vector slot. `layer` is ignored unless
  // `graph` is kLayer.
  std::string TensorName(int graph, int layer, SlotId slot) const;
  const Weight& WeightOf(int graph, int layer, SlotId slot) const {
    return weights.at(TensorName(graph, layer, slot));
  }
};

// Records the graphs, and finds and checks every weight that they declare. `vocabulary` is the
// tokenizer's size: the rows of the output matrix past it are never sampled.
absl::StatusOr<RecordedModel> RecordModel(const Checkpoint& checkpoint, int vocabulary);

// The matrix and vector slots of a graph.
std::vector<SlotId> WeightSlotsOf(const Graph& graph);

}  // namespace reprise
