#include "tests/backend/conformance/conformance.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/backend/reference/ops.h"
#include "engine/graph/permute_input.h"
#include "tests/support/random_blocks.h"

namespace reprise::conformance {
namespace {

// The smallest limits that fit `batches`, with room for an output on every row.
StepLimits LimitsFor(const std::vector<StepBatch>& batches) {
  StepLimits limits{.rows = 1, .sequences = 1, .outputs = 1, .context = 1};
  for (const StepBatch& batch : batches) {
    limits.rows = std::max(limits.rows, batch.rows());
    limits.sequences = std::max<int>(limits.sequences, batch.spans.size());
    for (const StepBatch::Span& span : batch.spans) {
      limits.context = std::max(limits.context, span.first_position + span.rows);
    }
  }
  limits.outputs = limits.rows;
  limits.states = limits.sequences;
  return limits;
}

}  // namespace

std::vector<Encoding> QuantizedEncodings() {
  std::vector<Encoding> quantized;
  std::ranges::copy_if(kEncodings, std::back_inserter(quantized), IsQuantized);
  return quantized;
}

SlotId Case::NewInput(int width) { return Input(NewName("in"), width); }

SlotId Case::NewMatrix(const WeightSource& source) {
  const SlotId id = Matrix(NewName("matrix"), source.shape.rows, source.shape.width);
  weights_[id] = source;
  return id;
}

SlotId Case::NewMatrix(const Rows& values, Encoding encoding) {
  return NewMatrix(verify::ToWeight(values, encoding));
}

SlotId Case::NewMatrix(int rows, int width, Encoding encoding, float gain) {
  if (IsQuantized(encoding)) {
    return NewMatrix(RandomBlocks(random_, {rows, width}, encoding, gain / std::sqrt(width)));
  }
  Rows values(rows, width);
  const float largest = gain * std::sqrt(3.0F / width);
  for (float& value : values.values) value = largest * random_.Signed();
  return NewMatrix(values, encoding);
}

SlotId Case::NewVector(const Rows& values) {
  const SlotId id = Vector(NewName("vector"), values.width);
  weights_[id] = verify::ToWeight(values, Encoding::kF32);
  return id;
}

SlotId Case::NewVector(int width, float spread) {
  Rows values(1, width);
  for (float& value : values.values) value = 1 + random_.Signed() * spread;
  return NewVector(values);
}

SlotId Case::NewFrequencies(int head_size) {
  Rows values(1, head_size / 2);
  for (int i = 0; i < values.width; ++i) values[0][i] = std::pow(1e6, -2.0 * i / head_size);
  return NewVector(values);
}

SlotId Case::Attend(SlotId query, SlotId key, SlotId value, Heads heads, float sharpness) {
  const SlotId pool = KvPool(heads.kv, heads.size);
  KvWrite(key, value, pool, heads.window);
  std::optional<SlotId> sinks;
  if (heads.has_sinks) sinks = NewVector(heads.kv * heads.group, /*spread=*/6);
  return Attention(query, pool, sharpness / std::sqrt(heads.size), heads.window, sinks);
}

std::pair<SlotId, SlotId> Case::RotateAndAttend(SlotId query, SlotId key, SlotId value, Heads heads,
                                                bool norms) {
  if (norms) {
    query = Norm(query, heads.size);
    key = Norm(key, heads.size);
  }
  const SlotId frequencies = NewFrequencies(heads.size);
  query = Rope(query, frequencies);
  return {query, Attend(query, Rope(key, frequencies), value, heads, 1)};
}

std::vector<Step> Prompts(const std::vector<int>& counts) {
  std::vector<Step> steps;
  steps.reserve(counts.size());
  for (const int rows : counts) steps.push_back({{.rows = rows}});
  return steps;
}

std::vector<Step> FewRows() { return Prompts({0, 1, 2, 3, 4, 8, 17}); }

std::vector<Step> EveryRowCount() {
  std::vector<int> counts;
  for (int rows = 0; rows <= 17; ++rows) counts.push_back(rows);
  counts.insert(counts.end(), {23, 24, 25, 31, 32, 33, 48, 49, 63, 64, 65, 96, 97});
  // The last step is small again, to catch state that a large step has left behind.
  counts.insert(counts.end(), {128, 129, 256, 257, 1});
  return Prompts(counts);
}

Step Decodes(const std::vector<int>& lengths) {
  Step step;
  for (const int length : lengths) step.push_back({.first_position = length - 1, .rows = 1});
  return step;
}

void MakeEveryRowAnOutput(StepBatch& batch) {
  batch.outputs.clear();
  for (const reference::RowPlace& place : reference::PlacesOf(batch)) {
    batch.outputs.push_back({static_cast<int32_t>(batch.outputs.size()), place.position});
  }
}

std::vector<Variant> Variants(ExtraVariants extra) {
  std::vector<Variant> variants;
  for (const BackendUnderTest& backend : BackendsUnderTest()) {
    const bool is_reference = backend.name == "reference";
    if (!is_reference || extra.reference) variants.push_back({backend, /*eager=*/false});
    if (!is_reference && extra.eager) variants.push_back({backend, /*eager=*/true});
  }
  return variants;
}

bool Conformance::OnLavapipe() const { return backend_->info().device.starts_with("llvmpipe"); }

void Conformance::UseThreads(int threads) {
  ASSERT_OK_AND_ASSIGN(backend_,
                       GetParam().backend.create({.threads = threads, .eager = GetParam().eager}));
}

void Conformance::UseKvCache(KvCacheType type) {
  ASSERT_OK_AND_ASSIGN(
      backend_,
      GetParam().backend.create({.threads = 2, .eager = GetParam().eager, .kv_cache_type = type}));
}

absl::StatusOr<CompiledCase> Conformance::Compile(Case c, const StepLimits& limits, int pages) {
  verify::SlotWeights weights = c.weights();
  ASSIGN_OR_RETURN(Graph graph, std::move(c).Finish());
  for (const SlotId matrix : graph.SlotsOf(SlotKind::kMatrix)) {
    if (const auto order = weights[matrix].column_order)
      weights[PermuteInputOf(matrix, graph)] = *order;
  }
  ASSIGN_OR_RETURN(verify::Harness harness,
                   verify::Harness::Create(*backend_, graph, weights, limits, pages));
  ASSIGN_OR_RETURN(verify::GraphRunner runner, harness.Compile(graph));
  return CompiledCase{std::move(harness), std::move(runner)};
}

absl::Status Conformance::Check(Case c, std::vector<Step> steps, const Edit& edit) {
  Step all;
  for (Step& step : steps) {
    for (Stretch& stretch : step) {
      stretch.sequence = all.size();
      all.push_back(stretch);
    }
  }
  const verify::Sequences sequences(all, random_);
  std::vector<StepBatch> batches;
  batches.reserve(steps.size());
  for (const Step& step : steps) batches.push_back(sequences.Batch(step));

  ASSIGN_OR_RETURN(CompiledCase compiled,
                   Compile(std::move(c), LimitsFor(batches), sequences.pages()));
  RETURN_IF_ERROR(compiled.harness.FillCache(sequences.History(all), random_));
  const Graph& graph = compiled.runner.graph();
  for (size_t i = 0; i < batches.size(); ++i) {
    StepBatch& batch = batches[i];
    SlotRows inputs = verify::RandomInputs(random_, graph, batch);
    if (edit) edit(batch, inputs);
    RETURN_IF_ERROR(WithContext(compiled.harness.Check(compiled.runner, batch, inputs).status(),
                                Cat("step ", i, ", of ", batch.rows(), " rows")));
  }
  return absl::OkStatus();
}

REPRISE_ON_EVERY_BACKEND(Conformance);
REPRISE_ON_EVERY_BACKEND(ConformanceAlsoEager, .eager = true);

}  // namespace reprise::conformance
