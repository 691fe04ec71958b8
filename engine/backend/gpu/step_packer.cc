#include "engine/backend/gpu/step_packer.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "engine/base/check.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

static_assert(kPagePositions == kPageTokens);
static_assert(SampleOfPreviousStep(7) == ~7);

template <typename T>
int64_t SectionBytes(int64_t count) {
  return RoundUp(count * sizeof(T), alignof(DeviceStep));
}

int VocabularyOf(std::span<const Graph> graphs) {
  for (const Graph& graph : graphs) {
    for (const Op& op : graph.ops) {
      if (const auto* sample = std::get_if<op::Sample>(&op)) return sample->vocabulary;
    }
  }
  return 0;
}

}  // namespace

StepPacker::StepPacker(std::span<const Graph> graphs, const StepLimits& limits,
                       const AttentionGeometry& geometry)
    : vocabulary_(VocabularyOf(graphs)), limits_(limits), geometry_(geometry) {}

int64_t StepPacker::MaxBytes() const {
  const int64_t outputs = limits_.outputs;
  return sizeof(DeviceStep) + SectionBytes<StepRow>(limits_.rows) +
         SectionBytes<StepOutput>(outputs) +
         SectionBytes<AttentionTask>(MaxAttentionTasks(geometry_, limits_)) +
         SectionBytes<FoldTask>(MaxFolds(limits_.rows)) +
         SectionBytes<int32_t>(limits_.sequences * CeilDiv(limits_.context, kPageTokens)) +
         SectionBytes<SeenToken>(StepLimits::kSeenTokens) +
         SectionBytes<LogitBias>(outputs * std::min(kMaxLogitBiases, vocabulary_)) +
         SectionBytes<uint32_t>(outputs * MaskWords(vocabulary_));
}

int64_t StepPacker::Pack(const StepBatch& batch, const AttentionGeometry& geometry, DeviceStep step,
                         std::byte* staging) {
  PackBody(batch, geometry, step, staging);
  return PackMasks(batch, staging);
}

int64_t StepPacker::PackBody(const StepBatch& batch, const AttentionGeometry& geometry,
                             DeviceStep step, std::byte* staging) {
  rows_.clear();
  for (const StepBatch::Span& span : batch.spans) {
    for (int i = 0; i < span.rows; ++i) {
      rows_.push_back({batch.tokens[span.first_row + i], span.first_position + i, span.first_page});
    }
  }
  outputs_.clear();
  for (const StepBatch::Output& output : batch.outputs) {
    outputs_.push_back({output.row, output.first_seen, output.seen_count, output.given_token,
                        output.settings, output.first_bias, output.bias_count,
                        output.first_mask_word});
  }
  PlanAttention(geometry, limits_, batch, attention_);

  int64_t used = sizeof step;
  const auto append = [&]<typename T>(const std::vector<T>& items) -> Section<T> {
    const auto offset = static_cast<int32_t>(used);
    used += SectionBytes<T>(items.size());
    REPRISE_CHECK(used <= MaxBytes());
    std::ranges::copy(std::as_bytes(std::span(items)), staging + offset);
    return {offset, static_cast<int32_t>(items.size())};
  };
  step.rows = append(rows_);
  step.outputs = append(outputs_);
  step.attention_tasks = append(attention_.tasks);
  step.fold_tasks = append(attention_.folds);
  step.pages = append(batch.pages);
  if (samples()) {
    step.seen = append(batch.seen);
    step.biases = append(batch.biases);
  }
  step.masks = {static_cast<int32_t>(used),
                samples() ? static_cast<int32_t>(batch.masks.size()) : 0};
  std::memcpy(staging, &step, sizeof step);
  return used;
}

int64_t StepPacker::PackMasks(const StepBatch& batch, std::byte* staging) const {
  const auto [offset, count] = reinterpret_cast<const DeviceStep*>(staging)->masks;
  const int64_t end = offset + SectionBytes<uint32_t>(count);
  REPRISE_CHECK(end <= MaxBytes() && count <= std::ssize(batch.masks));
  std::ranges::copy(std::as_bytes(std::span(batch.masks).first(count)), staging + offset);
  return end;
}

int64_t RequestBytesOf(std::span<const Graph> graphs, const StepLimits& limits, int task_queries) {
  // If GeometryOf fails, the size does not matter: compiling the graphs reports the error.
  const AttentionGeometry geometry =
      GeometryOf(graphs, /*blocks=*/0, task_queries).value_or(AttentionGeometry());
  return StepPacker(graphs, limits, geometry).MaxBytes() +
         2 * SectionBytes<SampledToken>(limits.outputs);
}

}  // namespace reprise
