// What `reprise verify` and the conformance suite share: a graph's weights and KV pool on a back
// end, beside an oracle that judges each step.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/verify/graph_runner.h"
#include "engine/verify/oracle.h"

namespace reprise::verify {

struct CheckOptions {
  int runs = 1;
  // If set, it picks the columns of a Linear that are compared. The runner must hold a single op.
  Random* narrow_with = nullptr;
};

class Harness {
 public:
  // `pages` is the size of the graph's KV pool, if it has one.
  static absl::StatusOr<Harness> Create(Backend& backend, const Graph& graph, SlotWeights weights,
                                        const StepLimits& limits, int pages);

  // Compiles the graph, or another over the same slots. The result must not outlive the harness.
  absl::StatusOr<GraphRunner> Compile(const Graph& graph) const;

  // Runs a step on both sides, and returns the back end's result if they agree.
  absl::StatusOr<StepResult> Check(GraphRunner& runner, const StepBatch& batch,
                                   const SlotRows& inputs, const CheckOptions& options = {});

  // Gives the rows of `history` random keys and values, on both sides, and fills every other place
  // in the pool with NaN. Like the next, it does nothing if there is no pool.
  absl::Status FillCache(const StepBatch& history, Random& random);
  // Puts NaN where `batch` will write, on the back end only, so that no earlier run can stand in.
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
  std::optional<GraphRunner> cache_writer_;  // One KvWrite.
};

}  // namespace reprise::verify
