#include "engine/graph/recorder.h"

#include <algorithm>
#include <utility>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "kernels/previous_row.h"

namespace reprise {
namespace {

bool Divides(int64_t part, int64_t whole) { return part > 0 && whole % part == 0; }

}  // namespace

Recorder::Recorder(std::string name) : graph_{.name = std::move(name)} {}

SlotId Recorder::Matrix(std::string_view name, int64_t rows, int64_t width) {
  return Declare({std::string(name), SlotKind::kMatrix, Extent::kFixed, {rows, width}});
}

SlotId Recorder::Vector(std::string_view name, int64_t width) {
  return Declare({std::string(name), SlotKind::kVector, Extent::kFixed, {1, width}});
}

SlotId Recorder::KvPool(int64_t kv_heads, int64_t head_size) {
  return Declare({"kv_pool", SlotKind::kKvPool, Extent::kFixed, {kv_heads, head_size}});
}

SlotId Recorder::Input(std::string_view name, int64_t width, Extent extent) {
  return Declare({std::string(name), SlotKind::kHidden, extent, {0, width}});
}

void Recorder::Output(std::string_view name, SlotId result) {
  REPRISE_CHECK(Is(result, SlotKind::kScratch));
  if (std::ranges::count(graph_.slots, name, &Slot::name) > 0) {
    status_.Update(InvalidArgument("the output's name, ", name, ", is taken"));
  }
  Slot& slot = graph_.slots[static_cast<size_t>(result)];
  slot.name = name;
  slot.kind = SlotKind::kHidden;
}

SlotId Recorder::Embed(SlotId table) {
  const op::Embed op{table, RequestSlot("tokens", Extent::kBatch),
                     NewResult(Extent::kBatch, graph_.width(table))};
  Record(op, Is(table, SlotKind::kMatrix), "a matrix");
  return op.out;
}

SlotId Recorder::GatherOutputs(SlotId x) {
  const op::GatherOutputs op{x, RequestSlot("output_rows", Extent::kOutputs),
                             NewResult(Extent::kOutputs, graph_.width(x))};
  Record(op, IsRows(x, Extent::kBatch), "the step's rows");
  return op.out;
}

SlotId Recorder::RmsNorm(SlotId x, SlotId weight, float epsilon) {
  const op::RmsNorm op{x, weight, NewResultLike(x), epsilon};
  Record(
      op,
      IsRows(x) && Is(weight, SlotKind::kVector) && Divides(graph_.width(weight), graph_.width(x)),
      "rows, and a vector whose width divides theirs");
  return op.out;
}

SlotId Recorder::Linear(SlotId x, SlotId weight, std::optional<SlotId> bias) {
  const Shape shape = graph_[weight].shape;
  const op::Linear op{x, weight, bias, NewResult(graph_[x].extent, shape.rows)};
  Record(op,
         IsRows(x) && Is(weight, SlotKind::kMatrix) && shape.width == graph_.width(x) &&
             IsAbsentOrVector(bias, shape.rows),
         "rows, a matrix of their width, and a bias for each of its rows or none");
  return op.out;
}

SlotId Recorder::Rope(SlotId x, SlotId frequencies) {
  const op::Rope op{x, frequencies, RequestSlot("positions", Extent::kBatch), NewResultLike(x)};
  Record(op,
         IsRows(x, Extent::kBatch) && Is(frequencies, SlotKind::kVector) &&
             Divides(2 * graph_.width(frequencies), graph_.width(x)),
         "rows of whole heads, and a frequency for each pair in a head");
  return op.out;
}

void Recorder::KvWrite(SlotId key, SlotId value, SlotId pool, int window) {
  const Shape heads = graph_[pool].shape;
  Record(op::KvWrite{key, value, RequestSlot("page_tables", Extent::kBatch), pool, window},
         IsRows(key, Extent::kBatch) && AreRowsOfOneShape(key, value) &&
             Is(pool, SlotKind::kKvPool) && graph_.width(key) == heads.rows * heads.width,
         "keys and values as wide as the pool's heads together");
}

SlotId Recorder::Attention(SlotId query, SlotId pool, float scale, int window,
                           std::optional<SlotId> sinks, int first_position) {
  const Shape heads = graph_[pool].shape;
  const op::Attention op{query,
                         pool,
                         RequestSlot("page_tables", Extent::kBatch),
                         NewResultLike(query),
                         scale,
                         window,
                         sinks,
                         first_position};
  Record(
      op,
      IsRows(query, Extent::kBatch) && Is(pool, SlotKind::kKvPool) &&
          Divides(heads.rows * heads.width, graph_.width(query)) &&
          IsAbsentOrVector(sinks, graph_.width(query) / heads.width),
      "the same number of query heads for each of the pool's heads, and a sink for each or none");
  return op.out;
}

SlotId Recorder::DeltaNet(SlotId channels, SlotId gates, SlotId taps, SlotId decay_rates,
                          SlotId step_biases, const DeltaNetHeads& heads) {
  const bool is_first = graph_.SlotsOf(SlotKind::kStates).empty();
  const op::DeltaNet op{
      channels,
      gates,
      taps,
      decay_rates,
      step_biases,
      RequestSlot("state_uses", Extent::kBatch),
      Declare({"states", SlotKind::kStates, Extent::kStates, {0, heads.state_floats()}}),
      NewResult(Extent::kBatch, heads.out_width()),
      heads};
  Record(op,
         is_first && Divides(heads.key_heads, heads.value_heads) &&
             IsRows(channels, Extent::kBatch) && graph_.width(channels) == heads.channels() &&
             IsRows(gates, Extent::kBatch) && graph_.width(gates) == heads.gates() &&
             IsAbsentOrVector(taps, int64_t{kConvolutionTaps} * heads.channels()) &&
             IsAbsentOrVector(decay_rates, heads.value_heads) &&
             IsAbsentOrVector(step_biases, heads.value_heads),
         Cat("to be the graph's only one, with the rows and vectors of ", heads.key_heads,
             " key heads and ", heads.value_heads, " value heads"));
  return op.out;
}

SlotId Recorder::PreviousRow(SlotId x) {
  const SlotId out = NewResultLike(x);
  RecordPreviousRow(x, out, graph_.width(x));
  return out;
}

SlotId Recorder::RecallPreviousRow(int64_t width) {
  const SlotId out = NewResult(Extent::kBatch, width);
  RecordPreviousRow(std::nullopt, out, width);
  return out;
}

void Recorder::KeepPreviousRow(SlotId x) { RecordPreviousRow(x, std::nullopt, graph_.width(x)); }

void Recorder::RecordPreviousRow(std::optional<SlotId> x, std::optional<SlotId> out,
                                 int64_t width) {
  const Shape state = {0, PreviousRows::kStateRows * width};
  Record(op::PreviousRow{x, RequestSlot("state_uses", Extent::kBatch),
                         Declare({"states", SlotKind::kStates, Extent::kStates, state}), out},
         !x || IsRows(*x, Extent::kBatch), "the step's rows");
}

SlotId Recorder::Gate(SlotId gate, SlotId up, const Gating& gating) {
  const op::Gate op{gate, up, NewResultLike(gate), gating};
  Record(op, AreRowsOfOneShape(gate, up), "rows of one shape");
  return op.out;
}

SlotId Recorder::SigmoidGate(SlotId gate, SlotId x) {
  const op::SigmoidGate op{gate, x, NewResultLike(x)};
  Record(op,
         IsRows(x) && IsRows(gate, graph_[x].extent) &&
             (graph_.width(gate) == 1 || graph_.width(gate) == graph_.width(x)),
         "rows, and a gate for each value or for each row");
  return op.out;
}

SlotId Recorder::Add(SlotId a, SlotId b) {
  const op::Add op{a, b, NewResultLike(a)};
  Record(op, AreRowsOfOneShape(a, b), "rows of one shape");
  return op.out;
}

SlotId Recorder::Scale(SlotId x, float factor, std::optional<SlotId> weight) {
  const op::Scale op{x, NewResultLike(x), factor, weight};
  Record(op, IsRows(x) && IsAbsentOrVector(weight, 1), "rows, and a weight of one value or none");
  return op.out;
}

SlotId Recorder::SoftCap(SlotId x, float cap) {
  const op::SoftCap op{x, NewResultLike(x), cap};
  Record(op, IsRows(x) && cap > 0, "rows, and a positive cap");
  return op.out;
}

SlotId Recorder::Route(SlotId logits, int chosen, bool normalize, std::optional<SlotId> scales) {
  const op::Route op{logits, NewResult(Extent::kBatch, int64_t{2} * chosen), chosen, normalize,
                     scales};
  Record(op,
         IsRows(logits, Extent::kBatch) && chosen > 0 && chosen <= graph_.width(logits) &&
             IsAbsentOrVector(scales, graph_.width(logits)),
         Cat("rows of at least ", chosen, " logits, and a scale for each or none"));
  return op.out;
}

SlotId Recorder::ExpertLinear(SlotId x, SlotId weights, SlotId routes,
                              std::optional<SlotId> biases) {
  const op::Route route = RouteOf(routes);
  const int64_t experts = graph_.width(route.logits);
  const Shape shape = graph_[weights].shape;
  const bool is_stack = Is(weights, SlotKind::kMatrix) && Divides(experts, shape.rows) &&
                        IsAbsentOrVector(biases, shape.rows);
  const op::ExpertLinear op{
      x,
      weights,
      routes,
      NewResult(Extent::kBatch, is_stack ? route.chosen * shape.rows / experts : 0),
      static_cast<int>(experts),
      biases};
  const bool x_fits =
      graph_.width(x) == shape.width || graph_.width(x) == route.chosen * shape.width;
  Record(op, route.chosen > 0 && is_stack && IsRows(x, Extent::kBatch) && x_fits,
         "routes, a matrix for each of their experts, and rows of one input or of one for each "
         "chosen expert");
  return op.out;
}

SlotId Recorder::Combine(SlotId x, SlotId routes) {
  const int chosen = RouteOf(routes).chosen;
  const bool fits = IsRows(x, Extent::kBatch) && Divides(chosen, graph_.width(x));
  const op::Combine op{x, routes, NewResult(Extent::kBatch, fits ? graph_.width(x) / chosen : 0)};
  Record(op, fits, "routes, and rows with a result for each chosen expert");
  return op.out;
}

void Recorder::Sample(SlotId logits, int vocabulary) {
  Record(op::Sample{logits, RequestSlot("sampling", Extent::kOutputs),
                    RequestSlot("samples", Extent::kOutputs), vocabulary},
         IsRows(logits, Extent::kOutputs) && vocabulary > 0 && vocabulary <= graph_.width(logits),
         Cat("output rows with a logit for each of ", vocabulary, " tokens"));
}

absl::StatusOr<Graph> Recorder::Finish() && {
  RETURN_IF_ERROR(WithContext(status_, Cat("recording ", graph_.name)));
  return std::move(graph_);
}

SlotId Recorder::Declare(Slot slot) {
  // A result is empty only if its op's operands are wrong, which Record explains better.
  if (slot.kind != SlotKind::kScratch &&
      (slot.shape.width <= 0 || (slot.extent == Extent::kFixed && slot.shape.rows <= 0))) {
    status_.Update(InvalidArgument(slot.name, " is empty"));
  }
  for (int i = 0; i < std::ssize(graph_.slots); ++i) {
    const Slot& known = graph_.slots[i];
    if (known.name != slot.name) continue;
    if (known.kind != slot.kind || known.extent != slot.extent || known.shape != slot.shape) {
      status_.Update(InvalidArgument(slot.name, " is declared twice, in different ways"));
    }
    return SlotId{i};
  }
  graph_.slots.push_back(std::move(slot));
  return static_cast<SlotId>(graph_.slots.size() - 1);
}

SlotId Recorder::RequestSlot(std::string_view name, Extent extent) {
  return Declare({std::string(name), SlotKind::kRequest, extent, {0, 1}});
}

SlotId Recorder::NewResult(Extent extent, int64_t width) {
  return Declare({Cat("t", graph_.ops.size()), SlotKind::kScratch, extent, {0, width}});
}

SlotId Recorder::NewResultLike(SlotId x) { return NewResult(graph_[x].extent, graph_.width(x)); }

bool Recorder::Is(SlotId id, SlotKind kind) const { return graph_[id].kind == kind; }

bool Recorder::IsRows(SlotId id) const {
  return Is(id, SlotKind::kHidden) || Is(id, SlotKind::kScratch);
}

bool Recorder::IsRows(SlotId id, Extent extent) const {
  return IsRows(id) && graph_[id].extent == extent;
}

bool Recorder::IsAbsentOrVector(std::optional<SlotId> id, int64_t width) const {
  return !id || (Is(*id, SlotKind::kVector) && graph_.width(*id) == width);
}

op::Route Recorder::RouteOf(SlotId routes) const {
  for (const Op& op : graph_.ops) {
    const auto* route = std::get_if<op::Route>(&op);
    if (route != nullptr && route->out == routes) return *route;
  }
  return {.logits = routes, .out = routes, .chosen = 0};
}

bool Recorder::AreRowsOfOneShape(SlotId a, SlotId b) const {
  return IsRows(a) && IsRows(b, graph_[a].extent) && graph_.width(a) == graph_.width(b);
}

void Recorder::Record(const Op& op, bool is_valid, std::string_view expected) {
  graph_.ops.push_back(op);
  if (is_valid) return;
  const Signature signature = SignatureOf(op);
  std::string found;
  for (const SlotId id : signature.reads) {
    if (Is(id, SlotKind::kRequest)) continue;
    found += Cat(" ", graph_[id].name, ShapeText(graph_[id]));
  }
  status_.Update(InvalidArgument(signature.name, " expects ", expected, "; found", found));
}

}  // namespace reprise
