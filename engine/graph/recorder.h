#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"

namespace reprise {

// Builds a Graph. Shapes are checked as each op is recorded, and Finish reports the first mismatch,
// so a model reads as its formulas.
class Recorder {
 public:
  explicit Recorder(std::string name);

  // Declaring a weight is all it takes to have it loaded. A name that comes again is the same slot.
  SlotId Matrix(std::string_view name, int64_t rows, int64_t width);
  SlotId Vector(std::string_view name, int64_t width);
  SlotId KvPool(int64_t kv_heads, int64_t head_size);

  // A hidden slot that the graph reads.
  SlotId Input(std::string_view name, int64_t width, Extent extent = Extent::kBatch);
  // Makes an op's result a hidden slot that the graph writes.
  void Output(std::string_view name, SlotId result);

  SlotId Embed(SlotId table);
  SlotId GatherOutputs(SlotId x);
  SlotId RmsNorm(SlotId x, SlotId weight, float epsilon);
  SlotId Linear(SlotId x, SlotId weight, std::optional<SlotId> bias = std::nullopt);
  SlotId Rope(SlotId x, SlotId frequencies);
  void KvWrite(SlotId key, SlotId value, SlotId pool);
  SlotId Attention(SlotId query, SlotId pool, float scale, int window = 0);
  SlotId SwiGlu(SlotId gate, SlotId up);
  SlotId Add(SlotId a, SlotId b);
  void Sample(SlotId logits, int vocabulary);

  absl::StatusOr<Graph> Finish() &&;

 private:
  SlotId Declare(Slot slot);
  SlotId Request(std::string_view name, Extent extent);
  SlotId Result(Extent extent, int64_t width);
  SlotId ResultLike(SlotId x);
  bool Is(SlotId id, SlotKind kind) const;
  bool IsRows(SlotId id) const;
  bool IsRows(SlotId id, Extent extent) const;
  bool AreLikeRows(SlotId a, SlotId b) const;
  // Appends `op`. Unless it `fits`, the recording fails with what was `expected`.
  void Record(const Op& op, bool fits, std::string_view expected);

  Graph graph_;
  absl::Status status_;
};

}  // namespace reprise
