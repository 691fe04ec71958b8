// A model's graphs, the order in which a step replays them, and where to read each weight that they
// declare. No weight has been read yet, and no back end is involved.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/adapter.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/graph/graph.h"
#include "engine/graph/weight_source.h"

namespace reprise {

struct Weight {
  SlotKind kind;  // One of kWeightKinds.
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
  // One replay of a graph.
  struct Part {
    int graph;
    std::optional<int> layer;  // Empty for the embedding, the final norm and the head.
    int kv_pool = 0;  // An index into KvPoolsOf, if the graph has a pool. Layers may share one.
  };

  // The names of a graph's hidden slots. A part's input is the latest output before it.
  static constexpr std::string_view kInput = "hidden_in", kOutput = "hidden_out";

  ModelConfig config;
  // Unfused, and as in graph_maker.h: the embedding, each kind of layer, the final norm if there
  // are embeddings or a drafting layer, that layer's cache, and last the head if the model
  // generates.
  std::vector<Graph> graphs;
  std::vector<Part> parts;  // In the order in which they run.
  // By tensor name. Slots that share a weight, as tied embeddings do, share its entry.
  std::map<std::string, Weight> weights;
  int adapters = 0;
  std::optional<int> final_norm_part;  // An index into `parts`.
  // One step of the drafting layer, as a model of its own. It uses this model's last KV pool and
  // last pool of states, and those of its weights that have the same names.
  std::shared_ptr<const RecordedModel> drafting_layer;

  // The name of the tensor for a weight's slot, as a TensorFinder takes it.
  std::string TensorName(const Part& part, SlotId slot) const;
  const Weight& WeightOf(const Part& part, SlotId slot) const {
    return weights.at(TensorName(part, slot));
  }

  // How many of the weights' bytes are experts.
  int64_t ExpertBytes() const;
};

struct RecordOptions {
  std::span<const Adapter> adapters;  // A step names each by its index.
  bool with_drafting_layer = false;   // The checkpoint must have one.
};

// Records the graphs, and finds and checks every weight that they declare. `vocabulary` is the
// tokenizer's size: the rows of the output matrix past it are never sampled.
absl::StatusOr<RecordedModel> RecordModel(const Checkpoint& checkpoint, int vocabulary,
                                          const RecordOptions& options = {});

struct KvPoolShape {
  Shape heads;
  int window = 0;  // That of the layers that use the pool, or 0 if they do not slide.
};

// Each KV pool that the model needs, in the order of the parts that write them.
std::vector<KvPoolShape> KvPoolsOf(const RecordedModel& model);

// The slots of a graph's weights.
std::vector<SlotId> WeightSlotsOf(const Graph& graph);

}  // namespace reprise
