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
                       std::span<const AttentionGeometry> geometries)
    : vocabulary_(VocabularyOf(graphs)),
      limits_(limits),
      geometries_(geometries.begin(), geometries.end()) {}

int64_t StepPacker::MaxBytes() const {
  const int64_t outputs = limits_.outputs;
  int64_t attention_bytes = 0;
  for (const AttentionGeometry& geometry : geometries_) {
    attention_bytes += SectionBytes<AttentionTask>(MaxAttentionTasks(geometry, limits_)) +
                       SectionBytes<FoldTask>(MaxFolds(limits_.rows));
  }
  return sizeof(DeviceStep) + SectionBytes<StepRow>(limits_.rows) +
         SectionBytes<StepOutput>(outputs) + attention_bytes +
         SectionBytes<RecurrentSpan>(limits_.sequences) +
         SectionBytes<int32_t>(MaxRunRows(limits_.rows, limits_)) +
         // Both kinds of page table.
         2 * SectionBytes<int32_t>(limits_.sequences * CeilDiv(limits_.context, kPageTokens)) +
         SectionBytes<SeenToken>(StepLimits::kSeenTokens) +
         SectionBytes<LogitBias>(outputs * std::min(kMaxLogitBiases, vocabulary_)) +
         SectionBytes<uint32_t>(outputs * MaskWords(vocabulary_));
}

int64_t StepPacker::Pack(const StepBatch& batch, std::span<const AttentionGeometry> geometries,
                         DeviceStep step, std::byte* staging) {
  PackBody(batch, geometries, step, staging);
  return PackMasks(batch, staging);
}

int64_t StepPacker::PackBody(const StepBatch& batch, std::span<const AttentionGeometry> geometries,
                             DeviceStep step, std::byte* staging) {
  rows_.clear();
  for (const StepBatch::Span& span : batch.spans) {
    for (int i = 0; i < span.rows; ++i) {
      rows_.push_back({batch.tokens[span.first_row + i], span.first_position + i, span.first_page,
                       span.adapter});
    }
  }
  outputs_.clear();
  for (const StepBatch::Output& output : batch.outputs) {
    outputs_.push_back({output.row, output.first_seen, output.seen_count, output.given_token,
                        output.settings, output.first_bias, output.bias_count,
                        output.first_mask_word});
  }

  ListRuns(batch);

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
  for (int i = 0; i < std::ssize(geometries); ++i) {
    PlanAttention(geometries[i], limits_, batch, attention_);
    step.attention.at(i) = {append(attention_.tasks), append(attention_.folds)};
  }
  step.recurrent_spans = append(recurrent_spans_);
  step.run_rows = append(run_rows_);
  step.pages = append(batch.pages);
  step.window_pages = batch.window_pages.empty() ? step.pages : append(batch.window_pages);
  if (samples()) {
    step.seen = append(batch.seen);
    step.biases = append(batch.biases);
  }
  step.masks = {static_cast<int32_t>(used),
                samples() ? static_cast<int32_t>(batch.masks.size()) : 0};
  std::memcpy(staging, &step, sizeof step);
  return used;
}

void StepPacker::ListRuns(const StepBatch& batch) {
  recurrent_spans_.clear();
  run_rows_.clear();
  for (int32_t i = 0; i < std::ssize(batch.state_uses); ++i) {
    const StepBatch::Span& span = batch.spans[i];
    const StateUse& use = batch.state_uses[i];
    recurrent_spans_.push_back(
        {span.first_row, span.rows, static_cast<int32_t>(run_rows_.size()), use});
    run_rows_.insert(run_rows_.end(), use.replayed + span.rows, i);
  }
}

int64_t StepPacker::PackMasks(const StepBatch& batch, std::byte* staging) const {
  const auto [offset, count] = reinterpret_cast<const DeviceStep*>(staging)->masks;
  const int64_t end = offset + SectionBytes<uint32_t>(count);
  REPRISE_CHECK(end <= MaxBytes() && count <= std::ssize(batch.masks));
  std::ranges::copy(std::as_bytes(std::span(batch.masks).first(count)), staging + offset);
  return end;
}

int64_t MaxRunRows(int rows, const StepLimits& limits) {
  return rows + int64_t{std::min(rows, limits.sequences)} * kMaxLoggedRows;
}

int64_t RequestBytesOf(std::span<const Graph> graphs, const StepLimits& limits,
                       std::span<const AttentionGeometry> geometries) {
  return StepPacker(graphs, limits, geometries).MaxBytes() +
         2 * SectionBytes<SampledToken>(limits.outputs);
}

}  // namespace reprise
