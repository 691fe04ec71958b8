#include "engine/scheduler/step_outputs.h"

#include <algorithm>

namespace reprise {
namespace {

// Returns the index in `to` of the first item.
template <typename T>
int32_t Append(std::span<const T> items, std::vector<T>& to) {
  const auto first = static_cast<int32_t>(to.size());
  to.insert(to.end(), items.begin(), items.end());
  return first;
}

// Gives `output` a copy of its seen tokens, in which `token` counts once more.
void CountDraftToken(int32_t token, StepBatch::Output& output, std::vector<SeenToken>& seen) {
  const auto first = static_cast<int32_t>(seen.size());
  seen.resize(first + output.seen_count);
  std::copy_n(seen.begin() + output.first_seen, output.seen_count, seen.begin() + first);
  const auto found = std::ranges::find(seen.begin() + first, seen.end(), token, &SeenToken::token);
  ++(found == seen.end() ? seen.emplace_back(SeenToken{.token = token}) : *found).output_count;
  output.first_seen = first;
  output.seen_count = static_cast<int32_t>(seen.size()) - first;
}

}  // namespace

int AddScores(const Sequence& sequence, StepBatch& batch) {
  const StepBatch::Span& span = batch.spans.back();
  const int begin = std::max(span.first_position, sequence.first_wanted_row());
  const int end = std::min(span.first_position + span.rows, sequence.prompt_length() - 1);
  for (int position = begin; position < end; ++position) {
    batch.outputs.push_back({.row = span.first_row + position - span.first_position,
                             .position = position,
                             .settings = {.top_logprobs = sequence.top_prompt_logprobs()},
                             .given_token = sequence.tokens()[position + 1]});
  }
  return std::max(end - begin, 0);
}

void AddSamples(const Sequence& sequence, std::span<const int32_t> draft, StepBatch& batch) {
  const StepBatch::Span& span = batch.spans.back();
  const int offset = span.rows - 1 - static_cast<int>(draft.size());
  StepBatch::Output output = {.row = span.first_row + offset,
                              .position = span.first_position + offset,
                              .first_seen = Append(sequence.seen(), batch.seen),
                              .seen_count = static_cast<int32_t>(sequence.seen().size()),
                              .settings = sequence.settings(),
                              .first_bias = Append(sequence.biases(), batch.biases),
                              .bias_count = static_cast<int32_t>(sequence.biases().size())};
  batch.outputs.push_back(output);
  for (const int32_t token : draft) {
    ++output.row;
    ++output.position;
    if (output.settings.has_penalties()) CountDraftToken(token, output, batch.seen);
    batch.outputs.push_back(output);
  }
}

int32_t AddBlankMasks(int outputs, int words, StepBatch& batch) {
  const auto first = static_cast<int32_t>(batch.masks.size());
  for (StepBatch::Output& output : std::span(batch.outputs).last(outputs)) {
    output.first_mask_word = static_cast<int32_t>(batch.masks.size());
    batch.masks.resize(batch.masks.size() + words, ~uint32_t{0});
  }
  return first;
}

}  // namespace reprise
