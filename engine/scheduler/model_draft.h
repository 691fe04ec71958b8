// The tokens that a draft model, or the model's drafting layer, has guessed for one sequence, and
// how far to trust them. The trust is learnt from the sequence's own tokens, and depends on the
// probability that the drafter gave its guess.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace reprise {

class ModelDraft {
 public:
  static constexpr int kMaxLength = 7;

  void Clear() { guesses_.clear(); }
  void Add(int32_t token, float logprob);
  // Scores the first guess against the sequence's next token, and keeps the guesses that still
  // stand.
  void Follow(int32_t token);
  // Makes the sequence go without drafts for a few hundred tokens.
  void Rest() { hit_rate_ = 0; }

  int length() const { return static_cast<int>(guesses_.size()); }
  int32_t token(int index) const { return guesses_[index].token; }
  // The chance that guess `index` is right, if those before it are. It need not have been made yet.
  float Chance(int index) const {
    return index < length() ? hit_rates_[guesses_[index].confidence] : hit_rate_;
  }

 private:
  struct Guess {
    int32_t token;
    int confidence;  // An index into hit_rates_.
  };

  static constexpr float kUsualHitRate = 0.65F;

  std::vector<Guess> guesses_;
  float hit_rate_ = kUsualHitRate;  // Of all guesses.
  // Of those whose probability was in each fifth of the range, and last of those above 0.95. The
  // rates start at about those of a small model's drafts for a larger one.
  std::array<float, 6> hit_rates_ = {0.3F, 0.48F, 0.62F, 0.76F, 0.88F, 0.96F};
};

}  // namespace reprise
