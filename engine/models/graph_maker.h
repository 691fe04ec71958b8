// Records a model's graphs, and collects the vectors that they compute.
#pragma once

#include "absl/status/statusor.h"
#include "engine/models/blocks.h"
#include "engine/models/families.h"

namespace reprise {

class GraphMaker {
 public:
  GraphMaker(const Family& family, ModelConfig config);

  const ComputedVectors& computed() const { return computed_; }

  absl::StatusOr<Graph> Embed();
  absl::StatusOr<Graph> Layer(LayerKind kind);
  // The last norm, of every row. Without this graph, the head normalises the rows that it samples.
  absl::StatusOr<Graph> FinalNorm();
  absl::StatusOr<Graph> Head(int vocabulary, bool follows_final_norm);

  // A drafting layer guesses what the model will sample at a position, from that position's token
  // and the model's final row at the position before. The first graph is a part of every step. It
  // only stores the layer's keys and values, and the final row for the next position. The second is
  // one step of a draft, whose own final row then stands in for the model's.
  absl::StatusOr<Graph> DraftingKeys();
  absl::StatusOr<Graph> DraftingStep(int vocabulary);

 private:
  Blocks DraftingBlocks(Recorder& recorder);
  SlotId Embedding(Blocks& b) const;
  SlotId DraftingLayer(Blocks& b, SlotId previous_row) const;
  void Sample(Blocks& b, SlotId normed, int vocabulary) const;

  const Family& family_;
  ModelConfig config_;
  ComputedVectors computed_;
};

}  // namespace reprise
