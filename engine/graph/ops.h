// The ops. A model records the plain ones; a fused op holds the plain ops that it stands for.
// Each works on the live rows of its slots and writes no others.
#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/graph/slot.h"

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

// Turns the pair (i, i + half) of each head by position * frequencies[i], a product rounded to
// FP32. A head is twice as wide as `frequencies`.
struct Rope {
  SlotId x, frequencies, positions, out;
};

// Stores each row's key and value at the row's position in its sequence's pages.
struct KvWrite {
  SlotId key, value, page_tables, pool;
};

// out = softmax(scale * query * keys^T) * values, for each head, over the positions of the row's
// sequence up to its own. Consecutive query heads share a KV head.
struct Attention {
  SlotId query, pool, page_tables, out;
  float scale;
  int window = 0;  // If not 0, a row sees only this many positions, its own included.
};

// out = silu(gate) * up
struct SwiGlu {
  SlotId gate, up, out;
};

struct Add {
  SlotId a, b, out;
};

// Picks a token for each output from its first `vocabulary` logits, as kernels/sampling.h says.
struct Sample {
  SlotId logits, settings, samples;
  int vocabulary;
};

// Linears that read one input, with the norm that makes it and the op that takes their results.
// The slots that pass between these parts have no memory.
struct FusedLinear {
  std::optional<RmsNorm> norm;
  std::vector<Linear> linears;  // One to three.
  std::optional<SwiGlu> gate;   // Of linears[0] as the gate and linears[1], the only two.
  std::optional<Add> residual;  // Whose `b` is the result of the only linear.

  SlotId input() const { return norm ? norm->x : linears.front().x; }
};

// All that lies between the QKV projection and attention. The norms are a head wide.
struct FusedRopeKvWrite {
  std::optional<RmsNorm> query_norm, key_norm;
  Rope query_rope, key_rope;
  KvWrite write;

  SlotId query() const { return query_norm ? query_norm->x : query_rope.x; }
  SlotId key() const { return key_norm ? key_norm->x : key_rope.x; }
};

}  // namespace op

using Op = std::variant<op::Embed, op::GatherOutputs, op::RmsNorm, op::Linear, op::Rope,
                        op::KvWrite, op::Attention, op::SwiGlu, op::Add, op::Sample,
                        op::FusedLinear, op::FusedRopeKvWrite>;

struct Signature {
  std::string_view name;
  std::vector<SlotId> reads;
  std::vector<SlotId> writes;
};

// For a fused op, the slots that pass between its parts are left out.
Signature SignatureOf(const Op& op);

// The plain ops that `op` stands for, in order. A plain op stands for itself.
std::vector<Op> PartsOf(const Op& op);

}  // namespace reprise
