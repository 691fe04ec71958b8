#include "engine/scheduler/model_draft.h"

#include <cmath>

namespace reprise {
namespace {

constexpr float kLearningRate = 1.F / 32;
// A sequence that is not drafted regains its trust at this rate, so that drafts are tried again.
constexpr float kRecoveryRate = 1.F / 256;

}  // namespace

void ModelDraft::Add(int32_t token, float logprob) {
  const float probability = std::exp(logprob);  // A device's result, so it may be anything.
  guesses_.push_back({token, probability > 0.95F ? 5
                             : probability > 0   ? static_cast<int>(5 * probability)
                                                 : 0});
}

void ModelDraft::Follow(int32_t token) {
  if (guesses_.empty()) {
    if (hit_rate_ < kUsualHitRate) hit_rate_ += kRecoveryRate * (kUsualHitRate - hit_rate_);
    return;
  }
  const bool hit = guesses_.front().token == token;
  for (float* rate : {&hit_rate_, &hit_rates_[guesses_.front().confidence]}) {
    *rate += kLearningRate * ((hit ? 1.F : 0.F) - *rate);
  }
  guesses_.erase(guesses_.begin(), hit ? guesses_.begin() + 1 : guesses_.end());
}

}  // namespace reprise
