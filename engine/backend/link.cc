#include "engine/backend/link.h"

#include <algorithm>
#include <set>
#include <utility>

#include "engine/base/status.h"

namespace reprise {
namespace {

absl::StatusOr<std::unique_ptr<Buffer>> UploadBytes(Backend& backend,
                                                    std::span<const std::byte> bytes) {
  ASSIGN_OR_RETURN(std::unique_ptr<Buffer> buffer, backend.Allocate(std::ssize(bytes)));
  RETURN_IF_ERROR(backend.Write({buffer.get()}, bytes));
  return buffer;
}

absl::StatusOr<std::unique_ptr<Buffer>> UploadPlain(Backend& backend, SlotKind kind,
                                                    const WeightSource& source) {
  std::vector<std::byte> stored(source.bytes());
  RETURN_IF_ERROR(source.read(0, source.shape.rows, stored.data()));
  if (kind == SlotKind::kPlainMatrix) return UploadBytes(backend, stored);
  std::vector<float> values(source.shape.rows * source.shape.width);
  Decode(source.encoding, stored.data(), values);
  return UploadBytes(backend, std::as_bytes(std::span(values)));
}

}  // namespace

ArenaPlan PlanArena(const Backend& backend, std::span<const Graph> graphs,
                    const StepLimits& limits) {
  ArenaPlan plan;
  int64_t workspace_bytes = 0;
  for (const Graph& recorded : graphs) {
    const Graph& graph = plan.graphs.emplace_back(Fuse(recorded, backend.info().fusions));
    const ScratchPlan& scratch = plan.scratch.emplace_back(PlanScratch(graph, limits));
    plan.workspace_offset = std::max(plan.workspace_offset, scratch.bytes);
    workspace_bytes = std::max(workspace_bytes, backend.WorkspaceBytes(graph, limits));
  }
  plan.bytes = plan.workspace_offset + workspace_bytes;
  plan.request_bytes = backend.RequestBytes(plan.graphs, limits);
  return plan;
}

absl::StatusOr<LinkedProgram> Link(Backend& backend, Program program) {
  ArenaPlan plan = PlanArena(backend, program.graphs, program.limits);
  LinkedProgram linked{.request_bytes = plan.request_bytes};
  ASSIGN_OR_RETURN(linked.arena, backend.Allocate(plan.bytes));
  program.graphs = std::move(plan.graphs);
  program.workspace = {linked.arena.get(), plan.workspace_offset};
  for (auto& [graph, bindings] : program.replays) {
    // CheckBindings reports a wrong count.
    if (bindings.size() != program.graphs[graph].slots.size()) continue;
    for (const ScratchPlan::Placement& placement : plan.scratch[graph].placements) {
      bindings[placement.slot] = {linked.arena.get(), placement.offset};
    }
  }
  RETURN_IF_ERROR(CheckBindings(program));
  linked.program = std::make_unique<const Program>(std::move(program));
  ASSIGN_OR_RETURN(linked.executable, backend.Compile(*linked.program));
  return linked;
}

std::vector<std::vector<SlotId>> UploadGroupsOf(const Backend& backend, const Graph& graph) {
  std::vector<std::vector<SlotId>> groups;
  std::set<SlotId> grouped;
  if (backend.info().stacks_matrices) {
    for (const Op& op : Fuse(graph, backend.info().fusions).ops) {
      const auto* fused = std::get_if<op::FusedLinear>(&op);
      if (fused == nullptr) continue;
      std::vector<SlotId> group;
      for (const op::Linear& linear : fused->linears) {
        if (grouped.insert(linear.weight).second) group.push_back(linear.weight);
      }
      if (!group.empty()) groups.push_back(std::move(group));
    }
  }
  for (const SlotKind kind : kWeightKinds) {
    for (const SlotId id : graph.SlotsOf(kind)) {
      if (!grouped.contains(id)) groups.push_back({id});
    }
  }
  return groups;
}

absl::StatusOr<std::vector<std::unique_ptr<Buffer>>> UploadGroup(
    Backend& backend, SlotKind kind, std::span<const WeightSource> sources) {
  if (kind == SlotKind::kMatrix) return backend.UploadStack(sources);
  std::vector<std::unique_ptr<Buffer>> buffers;
  for (const WeightSource& source : sources) {
    ASSIGN_OR_RETURN(buffers.emplace_back(), UploadPlain(backend, kind, source));
  }
  return buffers;
}

}  // namespace reprise
