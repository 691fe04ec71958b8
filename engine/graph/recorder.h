// The interface through which a model declares its weights and records its ops.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"

namespace reprise {

// Builds a Graph. Shapes are checked as each op is recorded, but only Finish reports the first
// mismatch, so model code needs no error handling.
class Recorder {
 public:
  explicit Recorder(std::string name);

  // Declaring a weight is all it takes to have it loaded. A repeated name gives the same slot.
  SlotId Matrix(std::string_view name, int64_t rows, int64_t width);
  SlotId Vector(std::string_view name, int64_t width);
  SlotId KvPool(int64_t kv_heads, int64_t head_size);

  // A hidden slot that the graph reads.
  SlotId Input(std::string_view name, int64_t width, Extent extent = Extent::kBatch);
  // Makes an op's result a hidden slot that the graph writes.
  void Output(std::string_view name, SlotId result);

  // Each of these appends the op of the same name in ops.h, and returns the slot of its result.
  SlotId Embed(SlotId table);
  SlotId GatherOutputs(SlotId x);
  SlotId RmsNorm(SlotId x, SlotId weight, float epsilon);
  SlotId Linear(SlotId x, SlotId weight, std::optional<SlotId> bias = std::nullopt);
  SlotId Rope(SlotId x, SlotId frequencies);
  void KvWrite(SlotId key, SlotId value, SlotId pool, int window = 0);
  SlotId Attention(SlotId query, SlotId pool, float scale, int window = 0,
                   std::optional<SlotId> sinks = std::nullopt, int first_position = 0);
  // Also declares the op's pool of states, so a graph has one DeltaNet at most.
  SlotId DeltaNet(SlotId channels, SlotId gates, SlotId taps, SlotId decay_rates,
                  SlotId step_biases, const DeltaNetHeads& heads);
  // The three forms of op::PreviousRow. They share the graph's one pool of states.
  SlotId PreviousRow(SlotId x);
  SlotId RecallPreviousRow(int64_t width);
  void KeepPreviousRow(SlotId x);
  SlotId Gate(SlotId gate, SlotId up, const Gating& gating = {});
  SlotId SigmoidGate(SlotId gate, SlotId x);
  SlotId Add(SlotId a, SlotId b);
  SlotId Scale(SlotId x, float factor, std::optional<SlotId> weight = std::nullopt);
  SlotId SoftCap(SlotId x, float cap);
  SlotId Route(SlotId logits, int chosen, bool normalize,
               std::optional<SlotId> scales = std::nullopt);
  SlotId ExpertLinear(SlotId x, SlotId weights, SlotId routes,
                      std::optional<SlotId> biases = std::nullopt);
  SlotId Combine(SlotId x, SlotId routes);
  void Sample(SlotId logits, int vocabulary);

  absl::StatusOr<Graph> Finish() &&;

 private:
  SlotId Declare(Slot slot);
  SlotId RequestSlot(std::string_view name, Extent extent);
  SlotId NewResult(Extent extent, int64_t width);
  SlotId NewResultLike(SlotId x);
  void RecordPreviousRow(std::optional<SlotId> x, std::optional<SlotId> out, int64_t width);
  bool Is(SlotId id, SlotKind kind) const;
  // Whether the slot holds activations, as a hidden or scratch slot does.
  bool IsRows(SlotId id) const;
  bool IsRows(SlotId id, Extent extent) const;
  bool IsAbsentOrVector(std::optional<SlotId> id, int64_t width) const;
  // The Route op whose result is `routes`. If there is none, an op that chooses nothing.
  op::Route RouteOf(SlotId routes) const;
  bool AreRowsOfOneShape(SlotId a, SlotId b) const;
  // Appends `op`. If its operands are invalid, the recording fails with `expected` in the message.
  void Record(const Op& op, bool is_valid, std::string_view expected);

  Graph graph_;
  absl::Status status_;
};

}  // namespace reprise
