#include "engine/verify/harness.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/backend/reference/ops.h"
#include "engine/base/status.h"
#include "engine/graph/recorder.h"

namespace reprise::verify {
namespace {

constexpr int kFillRows = 256;

// A step over part of a sequence whose page table is the whole pool, in order.
StepBatch PoolRows(int first, int rows, int pages) {
  StepBatch batch{.tokens = std::vector<int32_t>(rows),
                  .spans = {{.rows = rows, .first_position = first}},
                  .pages = std::vector<int32_t>(pages)};
  std::iota(batch.pages.begin(), batch.pages.end(), 0);
  return batch;
}

SlotRows NanInputs(const Graph& graph, int rows) {
  SlotRows inputs;
  for (const SlotId id : InputsOf(graph)) inputs[id] = Rows(rows, graph.width(id), NAN);
  return inputs;
}

}  // namespace

Harness::Harness(Backend& backend, const StepLimits& limits, Oracle oracle)
    : backend_(&backend), limits_(limits), oracle_(std::move(oracle)) {}

absl::StatusOr<Harness> Harness::Create(Backend& backend, const Graph& graph, SlotWeights weights,
                                        const StepLimits& limits, int pages) {
  const std::vector<SlotId> pools = graph.SlotsOf(SlotKind::kKvPool);
  const Shape heads = pools.empty() ? Shape() : graph[pools[0]].shape;
  ASSIGN_OR_RETURN(Oracle oracle, Oracle::Create(backend.info().rounding, heads, pages));
  Harness harness(backend, limits, std::move(oracle));
  ASSIGN_OR_RETURN(harness.weights_, UploadWeights(backend, graph, weights));
  harness.sources_ = std::move(weights);
  if (!pools.empty()) RETURN_IF_ERROR(harness.CreatePool(heads, pages));
  return harness;
}

absl::Status Harness::CreatePool(Shape heads, int pages) {
  ASSIGN_OR_RETURN(pool_, backend_->AllocateKvPool(heads, pages));
  Recorder recorder("fill_cache");
  const SlotId key = recorder.Input("key", heads.rows * heads.width);
  const SlotId value = recorder.Input("value", heads.rows * heads.width);
  recorder.KvWrite(key, value, recorder.KvPool(heads.rows, heads.width));
  ASSIGN_OR_RETURN(const Graph graph, std::move(recorder).Finish());
  StepLimits limits = limits_;
  limits.rows = std::max(limits.rows, kFillRows);
  limits.context = pages * kPageTokens;
  ASSIGN_OR_RETURN(cache_writer_, GraphRunner::Create(*backend_, graph, {}, pool_.get(), limits));
  return absl::OkStatus();
}

absl::StatusOr<GraphRunner> Harness::Compile(const Graph& graph) const {
  return GraphRunner::Create(*backend_, graph, weights_, pool_.get(), limits_);
}

absl::StatusOr<StepResult> Harness::Check(GraphRunner& runner, const StepBatch& batch,
                                          const SlotRows& inputs, const CheckOptions& options) {
  ASSIGN_OR_RETURN(StepResult found, runner.Run(batch, inputs, options.runs));
  Problem problem{.graph = runner.graph(), .weights = sources_, .batch = batch};
  for (const SlotId id : InputsOf(runner.graph())) problem.inputs[id] = inputs.at(id);
  if (options.narrow_with != nullptr) RETURN_IF_ERROR(Narrow(problem, *options.narrow_with));
  RETURN_IF_ERROR(oracle_.Judge(std::move(problem), found));
  return found;
}

absl::Status Harness::FillCache(const StepBatch& history, Random& random) {
  if (!cache_writer_) return absl::OkStatus();
  const int pages = pool_->description().pages;
  std::vector<bool> known(pages * kPageTokens);
  for (const reference::RowPlace& place : reference::PlacesOf(history)) {
    known[place.CacheIndex(place.position)] = true;
  }
  const Graph& graph = cache_writer_->graph();
  for (int first = 0; first < std::ssize(known); first += kFillRows) {
    const StepBatch batch = PoolRows(first, std::min<int>(kFillRows, known.size() - first), pages);
    SlotRows inputs = RandomInputs(random, graph, batch);
    for (auto& [id, rows] : inputs) {
      for (int r = 0; r < rows.count; ++r) {
        if (!known[first + r]) std::ranges::fill(rows[r], NAN);
      }
    }
    ASSIGN_OR_RETURN(const StepResult nothing, cache_writer_->Run(batch, inputs));
    RETURN_IF_ERROR(oracle_.Judge({.graph = graph, .batch = batch, .inputs = inputs}, nothing));
  }
  return absl::OkStatus();
}

absl::Status Harness::PoisonCache(const StepBatch& batch) {
  if (!cache_writer_) return absl::OkStatus();
  return cache_writer_->Run(batch, NanInputs(cache_writer_->graph(), batch.rows())).status();
}

}  // namespace reprise::verify
