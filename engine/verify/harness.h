// Runs steps of a graph on a back end and compares each with `reference`. It owns the graph's
// weights and KV pool on that back end. `reprise verify` and the conformance suite share it.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/verify/graph_runner.h"
#include "engine/verify/oracle.h"

namespace reprise::verify {

struct CheckOptions {
  int runs = 1;
  // If set, only a random sample of a Linear's columns is compared (see narrowing.h). The runner's
  // graph must then be the parts of a single op.
  Random* narrow_with = nullptr;
};

class Harness {
 public:
  // `pages` is the size of the graph's KV pool, if it has one.
  static absl::StatusOr<Harness> Create(Backend& backend, const Graph& graph, SlotWeights weights,
                                        const StepLimits& limits, int pages);

  // Compiles the graph, or another over the same slots. The result must not outlive the harness.
  absl::StatusOr<GraphRunner> Compile(const Graph& graph) const;

  // Runs a step on the back end and on `reference`, and returns the back end's result if they
  // agree.
  absl::StatusOr<StepResult> Check(GraphRunner& runner, const StepBatch& batch,
                                   const SlotRows& inputs, const CheckOptions& options = {});

  // Writes random keys and values for the rows of `history`, on the back end and on `reference`,
  // and fills the rest of the pool with NaN. Does nothing if the graph has no pool.
  absl::Status FillCache(const StepBatch& history, Random& random);
  // Writes NaN where `batch` will write, on the back end only, so that data from an earlier run
  // cannot hide a missing write. Does nothing if the graph has no pool.
  absl::Status PoisonCache(const StepBatch& batch);

 private:
  Harness(Backend& backend, const StepLimits& limits, Oracle oracle);

  absl::Status CreatePool(Shape heads, int pages);

  Backend* backend_;
  StepLimits limits_;
  Oracle oracle_;
  SlotWeights sources_;
  SlotBuffers weights_;
  std::unique_ptr<Buffer> pool_;
  std::optional<GraphRunner> cache_writer_;  // A graph of one KvWrite into pool_.
};

}  // namespace reprise::verify
