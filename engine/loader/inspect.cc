#include "engine/loader/inspect.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

bool HasHead(const RecordedModel& model) {
  return std::holds_alternative<op::Sample>(model.graphs.back().ops.back());
}

// The indices of the graphs between the embedding and the head.
auto LayerGraphsOf(const RecordedModel& model) {
  return std::views::iota(1, static_cast<int>(model.graphs.size()) - (HasHead(model) ? 1 : 0));
}

std::string NamesOf(const Graph& graph, const std::vector<SlotId>& slots) {
  return absl::StrJoin(slots, ", ", [&](std::string* out, SlotId id) { *out += graph[id].name; });
}

// Such as "t1 = linear(t0, mlp.up_proj.weight)".
std::string OpText(const Graph& graph, const Op& op) {
  const Signature signature = SignatureOf(op);
  return Cat(NamesOf(graph, signature.writes), " = ", signature.name, "(",
             NamesOf(graph, signature.reads), ")");
}

// Such as "rms_norm + linear".
std::string PartsText(const Op& op) {
  return absl::StrJoin(PartsOf(op), " + ",
                       [](std::string* out, const Op& part) { *out += SignatureOf(part).name; });
}

std::string OpsText(const Graph& graph) {
  std::string text;
  for (size_t i = 0; i < graph.ops.size(); ++i) {
    const std::vector<Op> parts = PartsOf(graph.ops[i]);
    for (size_t part = 0; part < parts.size(); ++part) {
      absl::StrAppendFormat(&text, "  %2s  %s\n", part == 0 ? Cat(i) : "+",
                            OpText(graph, parts[part]));
    }
  }
  return text;
}

std::string WeightText(const RecordedModel& model, int graph, SlotId id) {
  std::set<std::string> encodings;
  for (const RecordedModel::Part& part : model.parts) {
    if (part.graph != graph) continue;
    encodings.emplace(EncodingName(model.WeightOf(part, id).loaded_encoding()));
  }
  const std::string name = absl::StrReplaceAll(model.TensorName({graph, 0}, id), {{".0.", ".i."}});
  return Cat(name, ", ", absl::StrJoin(encodings, " or "));
}

std::string ScratchText(const ScratchPlan& scratch, SlotId id) {
  const auto found = std::ranges::find(scratch.placements, id, &ScratchPlan::Placement::slot);
  if (found == scratch.placements.end()) return "nothing: inside a fused op";
  return Cat("arena + ", found->offset, ", ", BytesText(found->bytes), ", ops ",
             found->lifetime.first_op, " to ", found->lifetime.last_op);
}

std::string KvPoolText(const RecordedModel& model, const MemoryPlan& plan, int graph) {
  const auto part = std::ranges::find(model.parts, graph, &RecordedModel::Part::graph);
  const Graph& recorded = model.graphs[graph];
  const bool writes = std::ranges::any_of(
      recorded.ops, [](const Op& op) { return std::holds_alternative<op::KvWrite>(op); });
  return Cat(writes ? "KV pool i, " : "an earlier layer's KV pool, ",
             plan.PagesOf(KvPoolsOf(model)[part->kv_pool]), " pages");
}

// What a slot of a layer graph is bound to in layer i.
std::string BindingText(const RecordedModel& model, const MemoryPlan& plan, int graph, SlotId id) {
  const Slot& slot = model.graphs[graph][id];
  if (slot.kind == SlotKind::kKvPool) return KvPoolText(model, plan, graph);
  if (slot.kind == SlotKind::kStates) return Cat("state pool i, ", plan.limits.states, " states");
  if (slot.kind == SlotKind::kRequest) return "the step's batch";
  if (slot.kind == SlotKind::kScratch) return ScratchText(plan.arena.scratch[graph], id);
  if (slot.kind != SlotKind::kHidden) return WeightText(model, graph, id);
  return slot.name == RecordedModel::kInput ? "hidden[i % 2]" : "hidden[(i + 1) % 2]";
}

std::string BindingsText(const RecordedModel& model, const MemoryPlan& plan, int index) {
  const Graph& graph = model.graphs[index];
  std::vector<SlotId> slots = WeightSlotsOf(graph);
  for (const SlotKind kind : {SlotKind::kKvPool, SlotKind::kStates, SlotKind::kRequest,
                              SlotKind::kHidden, SlotKind::kScratch}) {
    std::ranges::copy(graph.SlotsOf(kind), std::back_inserter(slots));
  }
  std::string text;
  for (const SlotId id : slots) {
    absl::StrAppendFormat(&text, "  %-32s %-15s %s\n", graph[id].name, ShapeText(graph[id]),
                          BindingText(model, plan, index, id));
  }
  return text;
}

// Such as "272 tensors: 61 f32 (137.2 KiB), 211 q8_0 (136.3 MiB)".
std::string EncodingsText(const RecordedModel& model) {
  struct Share {
    int tensors = 0;
    int64_t bytes = 0;
  };
  std::map<Encoding, Share> shares;
  for (const auto& [name, weight] : model.weights) {
    Share& share = shares[weight.loaded_encoding()];
    ++share.tensors;
    share.bytes += weight.loaded_bytes();
  }
  const auto append = [](std::string* out, const auto& entry) {
    const auto& [encoding, share] = entry;
    *out += Cat(share.tensors, " ", EncodingName(encoding), " (", BytesText(share.bytes), ")");
  };
  return Cat(model.weights.size(), " tensors: ", absl::StrJoin(shares, ", ", append));
}

std::string MemoryText(const RecordedModel& model, const MemoryPlan& plan) {
  const auto line = [](const char* use, int64_t bytes, const std::string& note) {
    return absl::StrFormat("  %-9s %10s  %s\n", use, BytesText(bytes), note);
  };
  const StepLimits& limits = plan.limits;
  std::string scratch_uses;
  for (const int graph : LayerGraphsOf(model)) {
    scratch_uses += Cat("the ", model.graphs[graph].name, " uses ",
                        BytesText(plan.arena.scratch[graph].bytes), ", ");
  }
  if (HasHead(model))
    scratch_uses += Cat("the head ", BytesText(plan.arena.scratch.back().bytes), ", ");
  return Cat("Memory, for steps of ", limits.rows, " rows and ", limits.sequences,
             " sequences, and a context of ", limits.context, ":\n",
             line("weights", plan.bytes.weights, EncodingsText(model)),
             model.config.experts.count > 0
                 ? line("", model.ExpertBytes(),
                        Cat("of them are experts, of which a token reads ",
                            model.config.experts.chosen, " in ", model.config.experts.count))
                 : "",
             line("KV cache", plan.bytes.kv_cache,
                  Cat(plan.pages * kPageTokens, " tokens, in pages of ", kPageTokens)),
             plan.sliding.window > 0
                 ? line("", plan.sliding.bytes(),
                        Cat("of it are layers with a window of ", plan.sliding.window,
                            ", which hold ", plan.sliding.pages * kPageTokens, " tokens"))
                 : "",
             limits.states > 0
                 ? line("states", plan.bytes.states,
                        Cat(limits.states, " of ", BytesText(plan.bytes.states / limits.states),
                            ", for running sequences and snapshots"))
                 : "",
             plan.bytes.drafter > 0
                 ? line("drafter", plan.bytes.drafter, "all that it does not share")
                 : "",
             line("hidden", plan.bytes.hidden, "two buffers"),
             line("scratch", plan.bytes.scratch,
                  Cat("one arena: ", scratch_uses, "the back end ",
                      BytesText(plan.arena.bytes - plan.arena.workspace_offset),
                      plan.arena.request_bytes > 0
                          ? Cat("; a step's inputs ", BytesText(plan.arena.request_bytes))
                          : "")),
             absl::StrFormat("  %-9s %10s\n", "total", BytesText(plan.bytes.total())),
             plan.fit.ok() ? "" : Cat("It does not fit: ", plan.fit.message(), "\n"));
}

std::string Title(const RecordedModel& model) {
  std::string title = Cat(model.config.architecture, ": embed, ");
  for (const int graph : LayerGraphsOf(model)) {
    title += Cat("one ", model.graphs[graph].name, " replayed ",
                 std::ranges::count(model.parts, graph, &RecordedModel::Part::graph), " times, ");
  }
  return title + (HasHead(model) ? "head\n" : "no head\n");
}

// Draws ops as boxes and slots in the "note" shape. `describe` gives extra text for a slot's label.
template <typename Describe>
std::string DotCluster(std::string_view name, const Graph& graph, Describe describe) {
  std::string dot = Cat("  subgraph cluster_", name, " {\n    label=\"", name, "\";\n");
  const auto node = [&](SlotId id) { return Cat(name, "_slot", static_cast<int>(id)); };
  for (int i = 0; i < std::ssize(graph.slots); ++i) {
    const SlotId id{i};
    if (!graph.LifetimeOf(id)) continue;
    dot += Cat("    ", node(id), " [shape=note, label=\"", graph[id].name, " ",
               ShapeText(graph[id]), describe(id), "\"];\n");
  }
  for (size_t i = 0; i < graph.ops.size(); ++i) {
    const std::string op = Cat(name, "_op", i);
    const Signature signature = SignatureOf(graph.ops[i]);
    dot += Cat("    ", op, " [shape=box, style=filled, label=\"", i, ": ", PartsText(graph.ops[i]),
               "\"];\n");
    for (const SlotId id : signature.reads) dot += Cat("    ", node(id), " -> ", op, ";\n");
    for (const SlotId id : signature.writes) dot += Cat("    ", op, " -> ", node(id), ";\n");
  }
  return dot + "  }\n";
}

}  // namespace

std::string InspectAsText(const RecordedModel& model, const MemoryPlan& plan) {
  std::string text = Title(model);
  for (const int graph : LayerGraphsOf(model)) {
    const Graph& recorded = model.graphs[graph];
    const Graph& fused = plan.arena.graphs[graph];
    text += Cat("\nThe ", recorded.name, " as recorded, ", recorded.ops.size(), " ops:\n",
                OpsText(recorded), "\nThe ", recorded.name, " as the back end runs it, ",
                fused.ops.size(), " ops:\n", OpsText(fused), "\nBindings for layer i:\n",
                BindingsText(model, plan, graph));
  }
  return Cat(text, "\n", MemoryText(model, plan));
}

std::string InspectAsDot(const RecordedModel& model, const MemoryPlan& plan) {
  const std::string caption =
      absl::StrReplaceAll(Title(model) + MemoryText(model, plan), {{"\n", "\\l"}, {"\"", "\\\""}});
  std::string dot = Cat("digraph layer {\n  fontname=monospace;\n  label=\"", caption, "\";\n");
  for (const int graph : LayerGraphsOf(model)) {
    const std::string number = graph == 1 ? "" : Cat(graph);
    dot += DotCluster("recorded" + number, model.graphs[graph], [](SlotId) { return ""; });
    dot += DotCluster("bound" + number, plan.arena.graphs[graph],
                      [&](SlotId id) { return "\\n" + BindingText(model, plan, graph, id); });
  }
  return dot + "}\n";
}

}  // namespace reprise
