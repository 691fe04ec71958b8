// Wraps a back end, and makes it wrong in a chosen way.
#pragma once

#include <functional>
#include <memory>

#include "engine/backend/backend.h"
#include "engine/verify/rows.h"

namespace reprise {

// Each may be null. `graph` is the one that runs, fused.
struct Faults {
  std::function<void(verify::Rows& matrix)> upload;
  std::function<void(const Graph& graph, StepBatch& batch)> submit;
  // Gets the last hidden slot that the graph writes, with its padding rows.
  std::function<void(const Graph& graph, int live_rows, verify::Rows& out)> finish;
  std::function<void(SampledToken& sample)> sample;
};

// The result claims to round a matmul's activations to 16-bit types, so that a fault meets the
// widest tolerances on any machine.
std::unique_ptr<Backend> WithFaults(std::unique_ptr<Backend> inner, Faults faults);

}  // namespace reprise
