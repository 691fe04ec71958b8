#include "engine/scheduler/draft_steps.h"

#include <utility>

#include "engine/scheduler/step_outputs.h"

namespace reprise {

bool DraftSteps::HasRoomFor(const DraftableStream& stream) const {
  return batch_.seen.size() + stream.sequence->seen().size() <= StepLimits::kSeenTokens;
}

void DraftSteps::Add(const DraftableStream& stream, int begin, int end, const PageTable& table,
                     std::optional<StateUse> use) {
  const Sequence& sequence = *stream.sequence;
  const bool is_sampled = end == sequence.length();
  batch_.spans.push_back({.first_row = batch_.rows(),
                          .rows = end - begin,
                          .first_position = begin,
                          .first_page = static_cast<int32_t>(batch_.pages.size())});
  batch_.tokens.insert(batch_.tokens.end(), sequence.tokens().begin() + begin,
                       sequence.tokens().begin() + end);
  table.AppendTo(batch_, is_sampled ? end + stream.room - 1 : end);
  if (use) batch_.state_uses.push_back(*use);
  if (!is_sampled) return;
  AddSamples(sequence, {}, batch_);
  batch_.outputs.back().settings.top_logprobs = 0;  // ModelDraft wants the guess's probability.
  spare_states_.push_back(next_spare_state());
  spans_.push_back(static_cast<int>(batch_.spans.size()) - 1);
  streams_.push_back(stream);
}

// The page tables, seen tokens and biases stay as they are.
bool DraftSteps::Advance() {
  const auto spans = std::exchange(batch_.spans, {});
  const auto outputs = std::exchange(batch_.outputs, {});
  const auto uses = std::exchange(batch_.state_uses, {});
  batch_.tokens.clear();
  int32_t row = 0;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (streams_[i].room == guesses_) continue;
    StepBatch::Output& output = batch_.outputs.emplace_back(outputs[i]);
    output.row = row;
    ++output.position;
    batch_.tokens.push_back(SampleOfPreviousStep(i));
    batch_.spans.push_back({row, 1, output.position, spans[spans_[i]].first_page});
    if (!uses.empty())
      batch_.state_uses.push_back({.source = uses[spans_[i]].target, .target = spare_states_[i]});
    streams_[row] = streams_[i];
    spare_states_[row] = spare_states_[i];
    spans_[row] = row;
    ++row;
  }
  streams_.resize(row);
  ++guesses_;
  return row > 0;
}

}  // namespace reprise
