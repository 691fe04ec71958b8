#include "engine/graph/ops.h"

#include <algorithm>

namespace reprise {
namespace {

bool Contains(const std::vector<SlotId>& slots, SlotId id) {
  return std::ranges::find(slots, id) != slots.end();
}

// A fused op reads the slots that its parts read and no part wrote. It writes the results that no
// part reads.
Signature SignatureOfParts(std::string_view name, const std::vector<Op>& parts) {
  Signature whole{name};
  std::vector<SlotId> inner;
  for (const Op& part : parts) {
    const Signature signature = SignatureOf(part);
    for (const SlotId id : signature.reads) {
      if (Contains(whole.writes, id)) {
        inner.push_back(id);
      } else if (!Contains(whole.reads, id)) {
        whole.reads.push_back(id);
      }
    }
    whole.writes.insert(whole.writes.end(), signature.writes.begin(), signature.writes.end());
  }
  std::erase_if(whole.writes, [&](SlotId id) { return Contains(inner, id); });
  return whole;
}

// Adds an operand that an op may lack.
Signature AlsoReading(std::optional<SlotId> operand, Signature signature) {
  if (operand) signature.reads.push_back(*operand);
  return signature;
}

Signature SignatureFor(const op::Embed& o) { return {"embed", {o.table, o.tokens}, {o.out}}; }
Signature SignatureFor(const op::GatherOutputs& o) {
  return {"gather_outputs", {o.x, o.output_rows}, {o.out}};
}
Signature SignatureFor(const op::RmsNorm& o) { return {"rms_norm", {o.x, o.weight}, {o.out}}; }
Signature SignatureFor(const op::Linear& o) {
  return AlsoReading(o.bias, {"linear", {o.x, o.weight}, {o.out}});
}
Signature SignatureFor(const op::Rope& o) {
  return {"rope", {o.x, o.frequencies, o.positions}, {o.out}};
}
Signature SignatureFor(const op::KvWrite& o) {
  return {"kv_write", {o.key, o.value, o.page_tables}, {o.pool}};
}
Signature SignatureFor(const op::Attention& o) {
  return AlsoReading(o.sinks, {"attention", {o.query, o.pool, o.page_tables}, {o.out}});
}
Signature SignatureFor(const op::DeltaNet& o) {
  return {"delta_net",
          {o.channels, o.gates, o.taps, o.decay_rates, o.step_biases, o.state_uses, o.states},
          {o.out, o.states}};
}
Signature SignatureFor(const op::PreviousRow& o) {
  Signature signature = AlsoReading(o.x, {"previous_row", {o.state_uses, o.states}});
  if (o.out) signature.writes.push_back(*o.out);
  if (o.x) signature.writes.push_back(o.states);
  return signature;
}
Signature SignatureFor(const op::LoraShrink& o) {
  return {"lora_shrink", {o.x, o.matrices, o.scales, o.ranges, o.adapters}, {o.out}};
}
Signature SignatureFor(const op::LoraExpand& o) {
  return {"lora_expand", {o.y, o.shrunk, o.matrices, o.ranges, o.adapters}, {o.out}};
}
Signature SignatureFor(const op::Gate& o) { return {"gate", {o.gate, o.up}, {o.out}}; }
Signature SignatureFor(const op::SigmoidGate& o) {
  return {"sigmoid_gate", {o.gate, o.x}, {o.out}};
}
Signature SignatureFor(const op::Add& o) { return {"add", {o.a, o.b}, {o.out}}; }
Signature SignatureFor(const op::Scale& o) {
  return AlsoReading(o.weight, {"scale", {o.x}, {o.out}});
}
Signature SignatureFor(const op::SoftCap& o) { return {"soft_cap", {o.x}, {o.out}}; }
Signature SignatureFor(const op::Route& o) {
  return AlsoReading(o.scales, {"route", {o.logits}, {o.out}});
}
Signature SignatureFor(const op::ExpertLinear& o) {
  return AlsoReading(o.biases, {"expert_linear", {o.x, o.weights, o.routes}, {o.out}});
}
Signature SignatureFor(const op::Permute& o) {
  return AlsoReading(o.routes, {"permute", {o.x, o.order}, {o.out}});
}
Signature SignatureFor(const op::Combine& o) { return {"combine", {o.x, o.routes}, {o.out}}; }
Signature SignatureFor(const op::Sample& o) {
  return {"sample", {o.logits, o.settings}, {o.samples}};
}
Signature SignatureFor(const op::FusedLinear& o) {
  return SignatureOfParts("fused_linear", PartsOf(o));
}
Signature SignatureFor(const op::FusedExpertLinear& o) {
  return SignatureOfParts("fused_expert_linear", PartsOf(o));
}
Signature SignatureFor(const op::FusedRopeKvWrite& o) {
  return SignatureOfParts("fused_rope_kv_write", PartsOf(o));
}

}  // namespace

Signature SignatureOf(const Op& op) {
  return std::visit([](const auto& o) { return SignatureFor(o); }, op);
}

std::optional<op::FusedLinear> AsFusedLinear(const Op& op) {
  if (const auto* plain = std::get_if<op::Linear>(&op)) return op::FusedLinear{.linears = {*plain}};
  if (const auto* fused = std::get_if<op::FusedLinear>(&op)) return *fused;
  return std::nullopt;
}

std::optional<op::FusedExpertLinear> AsFusedExpertLinear(const Op& op) {
  if (const auto* plain = std::get_if<op::ExpertLinear>(&op))
    return op::FusedExpertLinear{{*plain}};
  if (const auto* fused = std::get_if<op::FusedExpertLinear>(&op)) return *fused;
  return std::nullopt;
}

std::vector<Op> PartsOf(const Op& op) {
  std::vector<Op> parts;
  const auto add_if_present = [&](const auto& part) {
    if (part) parts.emplace_back(*part);
  };
  if (const auto* linear = std::get_if<op::FusedLinear>(&op)) {
    add_if_present(linear->norm);
    for (const op::Linear& part : linear->linears) parts.emplace_back(part);
    add_if_present(linear->gate);
    add_if_present(linear->residual);
  } else if (const auto* experts = std::get_if<op::FusedExpertLinear>(&op)) {
    for (const op::ExpertLinear& part : experts->linears) parts.emplace_back(part);
    add_if_present(experts->gate);
  } else if (const auto* rope = std::get_if<op::FusedRopeKvWrite>(&op)) {
    add_if_present(rope->query_norm);
    add_if_present(rope->key_norm);
    parts.emplace_back(rope->query_rope);
    parts.emplace_back(rope->key_rope);
    parts.emplace_back(rope->write);
  } else {
    parts.push_back(op);
  }
  return parts;
}

}  // namespace reprise
