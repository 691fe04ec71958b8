// The ops of a graph. A model records only plain ops. Fuse (fusion.h) makes the fused ops, each of
// which holds the plain ops that it replaces, called its parts.
//
// A slot has room for the largest step. An op works on the rows that the current step uses, and
// writes no other row.
#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/graph/slot.h"
#include "kernels/delta_net.h"
#include "kernels/gating.h"

namespace reprise {
namespace op {

// out[row] = table[tokens[row]]
struct Embed {
  SlotId table, tokens, out;
};

// out[i] = x[output_rows[i]]
struct GatherOutputs {
  SlotId x, output_rows, out;
};

// out = x / sqrt(mean(x^2) + epsilon) * weight, over each run of the weight's width in a row:
// the whole row, or one head.
struct RmsNorm {
  SlotId x, weight, out;
  float epsilon;
};

// out = x * weight^T + bias, where weight is [out's width, x's width].
struct Linear {
  SlotId x, weight;
  std::optional<SlotId> bias;
  SlotId out;
};

// Rotates values i and i + head size / 2 of each head by the angle position * frequencies[i], with
// that product rounded to FP32. A head is twice as wide as `frequencies`.
struct Rope {
  SlotId x, frequencies, positions, out;
};

// Stores each row's key and value at the row's position in its sequence's pages.
struct KvWrite {
  SlotId key, value, page_tables, pool;
  int window = 0;  // That of the Attention ops that read the pool. See StepBatch::PagesFor.
};

// out = softmax(scale * query * keys^T) * values, for each head, over the positions of the row's
// sequence up to its own. Consecutive query heads share a KV head.
struct Attention {
  SlotId query, pool, page_tables, out;
  float scale;
  int window = 0;  // If not 0, a row sees only this many positions, its own included.
  // A logit for each query head, which `scale` does not apply to. It joins the softmax as one more
  // position, whose value is zero.
  std::optional<SlotId> sinks;
  int first_position = 0;  // No row sees an earlier position, or lies at one.
};

// The recurrence of kernels/delta_net.h, over each sequence's rows. It reads and writes `states` as
// StepBatch::state_uses says.
struct DeltaNet {
  SlotId channels, gates;
  SlotId taps;  // A vector: [kConvolutionTaps][channels], the oldest row's first.
  SlotId decay_rates, step_biases;  // Vectors with a value for each value head.
  SlotId state_uses, states, out;
  DeltaNetHeads heads;
};

// Each row of `out` gets the row of `x` at its sequence's previous position, or zeros at position
// 0. A state carries rows from step to step, as StepBatch::state_uses says: it has the last row
// that was applied, and then kMaxLoggedRows for the log. Without `out`, the op only writes states.
// Without `x` it only reads them, and every span must have one row.
struct PreviousRow {
  std::optional<SlotId> x;
  SlotId state_uses, states;
  std::optional<SlotId> out;
};

// The first half of an adapter's work (kernels/lora.h): out = scales * (x A^T), followed by zeros.
// `matrices` is a plain matrix, and `scales` has a value for each of its rows.
struct LoraShrink {
  SlotId x, matrices, scales, ranges, adapters, out;
};

// The second half: out = y + shrunk B^T. A row that has no part in `matrices` gets the bits of `y`.
struct LoraExpand {
  SlotId y, shrunk, matrices, ranges, adapters, out;
};

// out = `up` scaled by a function of `gate`, as kernels/gating.h specifies.
struct Gate {
  SlotId gate, up, out;
  Gating gating;
};

// out = sigmoid(gate) * x. A row of `gate` has a value for each of x's, or one for them all.
struct SigmoidGate {
  SlotId gate, x, out;
};

struct Add {
  SlotId a, b, out;
};

// out = (factor * weight) * x, where `weight` is a vector of one value, and 1 if absent.
struct Scale {
  SlotId x, out;
  float factor;
  std::optional<SlotId> weight;
};

// out = cap * tanh(x / cap)
struct SoftCap {
  SlotId x, out;
  float cap;
};

// Chooses for each row the `chosen` experts with the largest logits. A tie goes to the lower
// expert, and NaN counts as minus infinity. A row of `out`, the "routes", holds the experts'
// numbers from best to worst, and then their weights: the softmax of their logits, taken over the
// chosen experts with `normalize`, and otherwise over all.
struct Route {
  SlotId logits, out;
  int chosen;
  bool normalize;
  std::optional<SlotId> scales;  // A vector with a factor for each expert's weight.
};

// A Linear by each of a row's chosen experts. `weights` is the experts' matrices, one below the
// other. A row of `out` has the results side by side, in the routes' order. A row of `x` is one
// input for all its experts, or an input for each, side by side.
struct ExpertLinear {
  SlotId x, weights, routes, out;
  int experts;
  std::optional<SlotId> biases;  // A vector with a value for each row of `weights`.
};

// out[i] = x[order[i]], where `order` is a vector of whole numbers. It prepares the input of a
// matrix that has a WeightSource::column_order. With `routes`, the matrix is an ExpertLinear's:
// `order` has each expert's order in turn, `x` is as that op takes it, and `out` has an input for
// each chosen expert.
struct Permute {
  SlotId x, order, out;
  std::optional<SlotId> routes;
};

// Adds up a row's results, which lie side by side in `x`, times their weights and in the routes'
// order.
struct Combine {
  SlotId x, routes, out;
};

// Picks a token from the first `vocabulary` logits of each row, as kernels/sampling.h specifies.
struct Sample {
  SlotId logits, settings, samples;
  int vocabulary;
};

// Linears that share an input, optionally with the norm that produces the input and the op that
// consumes their results. Slots that only pass values between the parts get no memory.
struct FusedLinear {
  std::optional<RmsNorm> norm;
  std::vector<Linear> linears;  // One to three.
  std::optional<Gate> gate;     // If set, `linears` is exactly {gate, up}.
  std::optional<Add> residual;  // If set, there is one linear, and its result is `b`.

  SlotId input() const { return norm ? norm->x : linears.front().x; }
};

// One ExpertLinear, or two of one shape with the Gate that consumes their results.
struct FusedExpertLinear {
  std::vector<ExpertLinear> linears;
  std::optional<Gate> gate;  // If set, `linears` is {gate, up}.

  SlotId result() const { return gate ? gate->out : linears.front().out; }
};

// Everything between the QKV projection and attention. The norms work on one head at a time.
struct FusedRopeKvWrite {
  std::optional<RmsNorm> query_norm, key_norm;
  Rope query_rope, key_rope;
  KvWrite write;

  SlotId query() const { return query_norm ? query_norm->x : query_rope.x; }
  SlotId key() const { return key_norm ? key_norm->x : key_rope.x; }
};

}  // namespace op

using Op = std::variant<op::Embed, op::GatherOutputs, op::RmsNorm, op::Linear, op::Rope,
                        op::KvWrite, op::Attention, op::DeltaNet, op::PreviousRow, op::LoraShrink,
                        op::LoraExpand, op::Gate, op::SigmoidGate, op::Add, op::Scale, op::SoftCap,
                        op::Route, op::ExpertLinear, op::Permute, op::Combine, op::Sample,
                        op::FusedLinear, op::FusedExpertLinear, op::FusedRopeKvWrite>;

// An op's name and the slots that it reads and writes.
struct Signature {
  std::string_view name;
  std::vector<SlotId> reads;
  std::vector<SlotId> writes;
};

// For a fused op, the slots that pass between its parts are left out.
Signature SignatureOf(const Op& op);

// These return a fused op as it is, and wrap a plain one. They are empty for any other kind of op.
std::optional<op::FusedLinear> AsFusedLinear(const Op& op);
std::optional<op::FusedExpertLinear> AsFusedExpertLinear(const Op& op);

// The parts of a fused op, in the order in which they run. For a plain op, the op itself.
std::vector<Op> PartsOf(const Op& op);

}  // namespace reprise
