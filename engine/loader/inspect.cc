#include "engine/loader/inspect.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

constexpr int kLayer = RecordedModel::kLayer;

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

std::string WeightText(const RecordedModel& model, SlotId id) {
  std::set<std::string> encodings;
  for (int layer = 0; layer < model.config.layers; ++layer) {
    encodings.emplace(EncodingName(model.WeightOf(kLayer, layer, id).loaded_encoding()));
  }
  const std::string name = absl::StrReplaceAll(model.TensorName(kLayer, 0, id), {{".0.", ".i."}});
  return Cat(name, ", ", absl::StrJoin(encodings, " or "));
}

std::string ScratchText(const ScratchPlan& scratch, SlotId id) {
  const auto found = std::ranges::find(scratch.placements, id, &ScratchPlan::Placement::slot);
  if (found == scratch.placements.end()) return "nothing: inside a fused op";
  return Cat("arena + ", found->offset, ", ", BytesText(found->bytes), ", ops ",
             found->lifetime.first_op, " to ", found->lifetime.last_op);
}

// What a slot of the layer is bound to in replay i.
std::string BindingText(const RecordedModel& model, const MemoryPlan& plan, SlotId id) {
  const Slot& slot = model.graphs[kLayer][id];
  if (slot.kind == SlotKind::kKvPool) return Cat("KV pool i, ", plan.pages, " pages");
  if (slot.kind == SlotKind::kRequest) return "the step's batch";
  if (slot.kind == SlotKind::kScratch) return ScratchText(plan.arena.scratch[kLayer], id);
  if (slot.kind != SlotKind::kHidden) return WeightText(model, id);
  return slot.name == RecordedModel::kInput ? "hidden[i % 2]" : "hidden[(i + 1) % 2]";
}

std::string BindingsText(const RecordedModel& model, const MemoryPlan& plan) {
  const Graph& graph = model.graphs[kLayer];
  std::vector<SlotId> slots = WeightSlotsOf(graph);
  for (const SlotKind kind :
       {SlotKind::kKvPool, SlotKind::kRequest, SlotKind::kHidden, SlotKind::kScratch}) {
    std::ranges::copy(graph.SlotsOf(kind), std::back_inserter(slots));
  }
  std::string text;
  for (const SlotId id : slots) {
    absl::StrAppendFormat(&text, "  %-32s %-15s %s\n", graph[id].name, ShapeText(graph[id]),
                          BindingText(model, plan, id));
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
  return Cat("Memory, for steps of ", limits.rows, " rows and ", limits.sequences,
             " sequences, and a context of ", limits.context, ":\n",
             line("weights", plan.bytes.weights, EncodingsText(model)),
             line("KV cache", plan.bytes.kv_cache,
                  Cat(plan.pages * kPageTokens, " tokens, in pages of ", kPageTokens)),
             line("hidden", plan.bytes.hidden, "two buffers"),
             line("scratch", plan.bytes.scratch,
                  Cat("one arena: the layer uses ", BytesText(plan.arena.scratch[kLayer].bytes),
                      ", the head ", BytesText(plan.arena.scratch[RecordedModel::kHead].bytes),
                      ", the back end ", BytesText(plan.arena.bytes - plan.arena.workspace_offset),
                      plan.arena.request_bytes > 0
                          ? Cat("; a step's inputs ", BytesText(plan.arena.request_bytes))
                          : "")),
             absl::StrFormat("  %-9s %10s\n", "total", BytesText(plan.bytes.total())),
             plan.fit.ok() ? "" : Cat("It does not fit: ", plan.fit.message(), "\n"));
}

std::string Title(const RecordedModel& model) {
  return Cat(model.config.architecture, ": embed, one layer replayed ", model.config.layers,
             " times, head\n");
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
  const Graph& recorded = model.graphs[kLayer];
  const Graph& fused = plan.arena.graphs[kLayer];
  return Cat(Title(model),  //
             "\nThe layer as recorded, ", recorded.ops.size(), " ops:\n", OpsText(recorded),
             "\nThe layer as the back end runs it, ", fused.ops.size(), " ops:\n", OpsText(fused),
             "\nBindings for layer i:\n", BindingsText(model, plan),  //
             "\n", MemoryText(model, plan));
}

std::string InspectAsDot(const RecordedModel& model, const MemoryPlan& plan) {
  const std::string caption =
      absl::StrReplaceAll(Title(model) + MemoryText(model, plan), {{"\n", "\\l"}, {"\"", "\\\""}});
  return Cat("digraph layer {\n  fontname=monospace;\n  label=\"", caption, "\";\n",
             DotCluster("recorded", model.graphs[kLayer], [](SlotId) { return ""; }),
             DotCluster("bound", plan.arena.graphs[kLayer],
                        [&](SlotId id) { return "\\n" + BindingText(model, plan, id); }),
             "}\n");
}

}  // namespace reprise
