#include "engine/scheduler/mask_state.h"

#include <algorithm>

#include "engine/base/check.h"
#include "kernels/sampling.h"

namespace reprise {

MaskJob MaskState::StartJob(std::vector<int32_t> draft) {
  REPRISE_CHECK(stage_ == Stage::kNeeded);
  stage_ = Stage::kBeingMade;
  return {std::move(masks_.constraint), std::exchange(tokens_, {}), std::move(draft)};
}

void MaskState::FinishJob(Masks masks) {
  REPRISE_CHECK(stage_ == Stage::kBeingMade);
  stage_ = Stage::kReady;
  masks_ = std::move(masks);
}

int MaskState::CountCovered(std::span<const int32_t> draft) const {
  const std::span covered = std::span(masks_.draft).subspan(tokens_.size());
  return static_cast<int>(std::ranges::mismatch(draft, covered).in1 - draft.begin());
}

std::span<const uint32_t> MaskState::Words(int count) const {
  return std::span(masks_.words).subspan(tokens_.size() * words_, int64_t{count} * words_);
}

bool MaskState::RulesOutCalls(int32_t token) const {
  return !masks_.call_words.empty() &&
         !MaskAllows(&masks_.call_words[tokens_.size() * words_], token);
}

bool MaskState::Accept(int32_t token) {
  REPRISE_CHECK(stage_ == Stage::kReady && status().ok());
  if (!MaskAllows(Words(1).data(), token)) return false;
  const bool was_guessed = CountCovered({&token, 1}) == 1;
  tokens_.push_back(token);
  if (!was_guessed) {
    stage_ = Stage::kNeeded;
    masks_ = {.constraint = std::move(masks_.constraint)};  // Frees the masks.
  }
  return true;
}

}  // namespace reprise
