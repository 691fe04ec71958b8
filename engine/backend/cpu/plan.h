// A program resolved for the CPU: a flat list of launches, one for each op of each replay, with
// every address and kernel looked up.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/backend/cpu/thread_pool.h"
#include "engine/graph/program.h"
#include "engine/graph/step_batch.h"
#include "kernels/cpu/kernels.h"

namespace reprise::cpu {

// A row's position in its sequence, and the page table entry for that position.
struct RowPlace {
  int32_t position = 0;
  int32_t page_entry = 0;  // An index into StepBatch::PagesFor.
};

// All that changes from one step to the next.
struct Step {
  ThreadPool& pool;
  const StepBatch& batch;
  std::span<const int32_t> tokens;  // For each row, with previous samples filled in.
  std::span<const RowPlace> places;
  std::vector<SampledToken>& samples;

  int64_t RowsOf(Extent extent) const {
    return extent == Extent::kOutputs ? std::ssize(batch.outputs) : batch.rows();
  }

  // Calls visit(row, thread) for each live row, on the pool. `width` is the work per row, in
  // values, and decides how many rows make a task.
  void ForEachRow(Extent extent, int64_t width,
                  absl::FunctionRef<void(int64_t row, int thread)> visit) const;
  // The same for rows of `parts` independent parts, which threads share if rows are few.
  void ForEachPieceOfRow(Extent extent, int64_t width, int64_t parts,
                         absl::FunctionRef<void(int64_t row, Range piece, int thread)> visit) const;

  // For `items` units of work that can each be cut along `size` columns, heads or ranks: how many
  // of those make a task, so that every thread has one. It is a multiple of `multiple`, and may
  // exceed `size`.
  int64_t PieceSize(int64_t items, int64_t size, int64_t multiple) const;
};

// Runs one op of one replay.
using Launch = std::function<void(const Step&)>;

// What an op's use of the workspace depends on.
struct WorkspaceInputs {
  const Graph& graph;
  const StepLimits& limits;
  int threads;
};

// The size of one op's workspace: a part for each thread, followed by a part that they share.
struct Workspace {
  int64_t thread_floats = 0;
  int64_t shared_floats = 0;

  // Parts start on cache lines.
  int64_t thread_stride() const { return RoundUp(thread_floats, 16); }
  int64_t Floats(int threads) const { return threads * thread_stride() + shared_floats; }
};

// The addresses of a Workspace's parts.
struct Scratch {
  float* threads = nullptr;
  int64_t thread_stride = 0;
  float* shared = nullptr;

  float* Of(int thread) const { return threads + thread * thread_stride; }
};

// FP32 rows of a hidden or scratch slot.
struct Rows {
  float* data = nullptr;
  int64_t width = 0;
  Extent extent = Extent::kBatch;

  float* operator[](int64_t row) const { return data + row * width; }
};

// The input rows in the form that one kind of matmul reads. Weights of different encodings share
// a PreparedInput if they have the same `prepare`.
struct PreparedInput {
  decltype(MatmulKernels::prepare) prepare;
  Rows rows;
};

// What Resolve needs to turn one op of one replay into a Launch.
struct OpContext {
  const Kernels* kernels;
  KvCacheType kv_cache_type;
  const Graph& graph;
  const Bindings& bindings;
  const StepLimits& limits;
  Scratch scratch;

  std::byte* BytesOf(SlotId id) const;
  float* FloatsOf(SlotId id) const { return reinterpret_cast<float*>(BytesOf(id)); }
  const float* FloatsOrNull(std::optional<SlotId> id) const { return id ? FloatsOf(*id) : nullptr; }
  Rows RowsOf(SlotId id) const { return {FloatsOf(id), graph.width(id), graph[id].extent}; }
  PanelLayout LayoutOf(SlotId matrix) const;
  Norm NormOf(const std::optional<op::RmsNorm>& norm) const;
};

// row_ops.cc
Launch Resolve(const op::Embed& op, const OpContext& context);
Launch Resolve(const op::GatherOutputs& op, const OpContext& context);
Launch Resolve(const op::Permute& op, const OpContext& context);
Launch Resolve(const op::PreviousRow& op, const OpContext& context);
Launch Resolve(const op::RmsNorm& op, const OpContext& context);
Launch Resolve(const op::Gate& op, const OpContext& context);
Launch Resolve(const op::SigmoidGate& op, const OpContext& context);
Launch Resolve(const op::Add& op, const OpContext& context);
Launch Resolve(const op::Scale& op, const OpContext& context);
Launch Resolve(const op::SoftCap& op, const OpContext& context);
Launch Resolve(const op::Sample& op, const OpContext& context);
Workspace WorkspaceOf(const op::Sample& op, const WorkspaceInputs& inputs);

// linear_ops.cc
Launch Resolve(const op::Linear& op, const OpContext& context);
Launch Resolve(const op::FusedLinear& op, const OpContext& context);
Workspace WorkspaceOf(const op::Linear& op, const WorkspaceInputs& inputs);
Workspace WorkspaceOf(const op::FusedLinear& op, const WorkspaceInputs& inputs);

// expert_ops.cc
Launch Resolve(const op::Route& op, const OpContext& context);
Launch Resolve(const op::ExpertLinear& op, const OpContext& context);
Launch Resolve(const op::FusedExpertLinear& op, const OpContext& context);
Launch Resolve(const op::Combine& op, const OpContext& context);
Workspace WorkspaceOf(const op::Route& op, const WorkspaceInputs& inputs);
Workspace WorkspaceOf(const op::ExpertLinear& op, const WorkspaceInputs& inputs);
Workspace WorkspaceOf(const op::FusedExpertLinear& op, const WorkspaceInputs& inputs);

// lora_ops.cc
Launch Resolve(const op::LoraShrink& op, const OpContext& context);
Launch Resolve(const op::LoraExpand& op, const OpContext& context);

// attention_ops.cc
Launch Resolve(const op::Rope& op, const OpContext& context);
Launch Resolve(const op::KvWrite& op, const OpContext& context);
Launch Resolve(const op::FusedRopeKvWrite& op, const OpContext& context);
Launch Resolve(const op::Attention& op, const OpContext& context);
Workspace WorkspaceOf(const op::Rope& op, const WorkspaceInputs& inputs);
Workspace WorkspaceOf(const op::FusedRopeKvWrite& op, const WorkspaceInputs& inputs);
Workspace WorkspaceOf(const op::Attention& op, const WorkspaceInputs& inputs);

// delta_net_op.cc
Launch Resolve(const op::DeltaNet& op, const OpContext& context);
Workspace WorkspaceOf(const op::DeltaNet& op, const WorkspaceInputs& inputs);

// The largest workspace that any op of the graph needs.
int64_t WorkspaceBytes(const WorkspaceInputs& inputs);

// In the order in which they run. The tail starts at the Sample op.
struct Launches {
  std::vector<Launch> body, tail;
};

Launches ResolveProgram(const Program& program, const Kernels& kernels, KvCacheType kv_cache_type,
                        int threads);

}  // namespace reprise::cpu
