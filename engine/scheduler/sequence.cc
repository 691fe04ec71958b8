#include "engine/scheduler/sequence.h"

#include <algorithm>
#include <utility>

#include "engine/base/check.h"

namespace reprise {

Sequence::Sequence(std::vector<int32_t> prompt, int max_length, const SamplingSettings& settings,
                   std::optional<std::string> cache_salt, SequenceOptions options)
    : tokens_(std::move(prompt)),
      prompt_length_(length()),
      max_length_(max_length),
      next_scored_(options.scoring ? options.scoring->start : length()),
      top_prompt_logprobs_(options.scoring ? options.scoring->top_logprobs : 0),
      settings_(settings),
      biases_(std::move(options.biases)),
      masks_(std::move(options.constraint)),
      cache_salt_(std::move(cache_salt)),
      continues_turn_(options.continues_turn),
      adapter_(options.adapter),
      next_exported_(options.first_exported) {
  REPRISE_CHECK(next_scored_ > 0 && length() <= max_length && !is_complete());
  if (options.drafts) ngrams_.emplace();
  // Only the repetition penalty counts the prompt.
  if (settings.repetition_penalty == 1) return;
  for (const int32_t token : tokens_) CountForPenalties(token, 0);
}

bool Sequence::Append(int32_t token) {
  if (masks_ && !masks_->Accept(token)) return false;
  tokens_.push_back(token);
  model_draft_.Follow(token);
  if (settings_.has_penalties()) CountForPenalties(token, 1);
  return true;
}

DraftOffer Sequence::OfferDraft(int room, int model_length) {
  const auto offer_of = [](const auto& drafter, int length) {
    DraftOffer offer;
    while (offer.length() < length && offer.Extend(drafter.Chance(offer.length()))) continue;
    return offer;
  };
  offered_model_draft_ = false;
  if (!ngrams_) return {};
  const DraftOffer lookup =
      offer_of(*ngrams_, ngrams_->CatchUp(tokens_, prompt_length_) ? room : 0);
  const DraftOffer model =
      offer_of(model_draft_, std::min(room, std::max(model_draft_.length(), model_length)));
  offered_model_draft_ = model.expected_tokens() > lookup.expected_tokens();
  return offered_model_draft_ ? model : lookup;
}

std::vector<int32_t> Sequence::Draft(int length) const {
  if (!offered_model_draft_) return ngrams_->Draft(tokens_, length);
  std::vector<int32_t> draft(length);
  for (int i = 0; i < length; ++i) draft[i] = model_draft_.token(i);
  return draft;
}

void Sequence::CountForPenalties(int32_t token, int output_count) {
  const auto [place, is_new] = seen_index_.try_emplace(token, seen_.size());
  if (is_new) seen_.push_back({.token = token});
  seen_[place->second].output_count += output_count;
}

}  // namespace reprise
