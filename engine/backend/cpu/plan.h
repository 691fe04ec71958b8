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

// Where a row stands in its sequence, and in that sequence's page table.
struct RowPlace {
  int32_t position = 0;
  int32_t page_entry = 0;  // An index into StepBatch::pages.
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

  // Calls visit(row, thread) for each live row. `width` says how much work a row is.
  void ForEachRow(Extent extent, int64_t width,
                  absl::FunctionRef<void(int64_t row, int thread)> visit) const;
};

using Launch = std::function<void(const Step&)>;

// What an op's use of the workspace depends on.
struct Sizes {
  const Graph& graph;
  const StepLimits& limits;
  int threads;
};

// The workspace of one op: a part for each thread, and then a part that they share.
struct Workspace {
  int64_t thread_floats = 0;
  int64_t shared_floats = 0;

  // Parts start on cache lines.
  int64_t thread_stride() const { return RoundUp(thread_floats, 16); }
  int64_t Floats(int threads) const { return threads * thread_stride() + shared_floats; }
};

// The same, with addresses.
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

// One op of one replay.
struct Site {
  const Kernels* kernels;
  const Graph& graph;
  const Bindings& bindings;
  const StepLimits& limits;
  Scratch scratch;

  std::byte* BytesOf(SlotId id) const;
  float* FloatsOf(SlotId id) const { return reinterpret_cast<float*>(BytesOf(id)); }
  Rows RowsOf(SlotId id) const { return {FloatsOf(id), graph.width(id), graph[id].extent}; }
  PanelLayout LayoutOf(SlotId matrix) const;
  Norm NormOf(const std::optional<op::RmsNorm>& norm) const;
};

// row_ops.cc
Launch Resolve(const op::Embed& op, const Site& site);
Launch Resolve(const op::GatherOutputs& op, const Site& site);
Launch Resolve(const op::RmsNorm& op, const Site& site);
Launch Resolve(const op::SwiGlu& op, const Site& site);
Launch Resolve(const op::Add& op, const Site& site);
Launch Resolve(const op::Sample& op, const Site& site);
Workspace WorkspaceOf(const op::Sample& op, const Sizes& sizes);

// linear_ops.cc
Launch Resolve(const op::Linear& op, const Site& site);
Launch Resolve(const op::FusedLinear& op, const Site& site);
Workspace WorkspaceOf(const op::Linear& op, const Sizes& sizes);
Workspace WorkspaceOf(const op::FusedLinear& op, const Sizes& sizes);

// attention_ops.cc
Launch Resolve(const op::Rope& op, const Site& site);
Launch Resolve(const op::KvWrite& op, const Site& site);
Launch Resolve(const op::FusedRopeKvWrite& op, const Site& site);
Launch Resolve(const op::Attention& op, const Site& site);
Workspace WorkspaceOf(const op::Rope& op, const Sizes& sizes);
Workspace WorkspaceOf(const op::FusedRopeKvWrite& op, const Sizes& sizes);
Workspace WorkspaceOf(const op::Attention& op, const Sizes& sizes);

// The most that any op of the graph needs.
int64_t WorkspaceBytes(const Sizes& sizes);

std::vector<Launch> ResolveProgram(const Program& program, const Kernels& kernels, int threads);

}  // namespace reprise::cpu
