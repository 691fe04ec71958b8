// Wraps a back end, and makes it wrong in a chosen way.
#pragma once

#include <functional>
#include <memory>

#include "engine/backend/backend.h"
#include "engine/verify/rows.h"

namespace reprise {

// Hooks that corrupt a back end's inputs or results. Each may be null. `graph` is the fused graph
// that is running.
struct Faults {
  std::function<void(verify::Rows& matrix)> upload;
  std::function<void(const Graph& graph, StepBatch& batch)> submit;
  // `out` is the last hidden slot that the graph writes, including its padding rows.
  std::function<void(const Graph& graph, int live_rows, verify::Rows& out)> finish;
  std::function<void(SampledToken& sample)> sample;
};

// The returned back end claims to round a matmul's activations to 16-bit types, so that on every
// processor a fault has to exceed the widest tolerances.
std::unique_ptr<Backend> WithFaults(std::unique_ptr<Backend> inner, Faults faults);

}  // namespace reprise
