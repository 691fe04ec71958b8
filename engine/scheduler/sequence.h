// A request as the scheduler sees it: tokens so far, and how to choose the next.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/scheduler/draft_policy.h"
#include "engine/scheduler/mask_state.h"
#include "engine/scheduler/model_draft.h"
#include "engine/scheduler/ngram_drafter.h"
#include "kernels/lora.h"
#include "kernels/sampling.h"

namespace reprise {

using SequenceId = uint64_t;

// Asks for the log-probabilities of the prompt's tokens.
struct PromptScoring {
  int start = 1;  // A position, from 1 to the prompt's length.
  int top_logprobs = 0;
};

struct SequenceOptions {
  std::vector<LogitBias> biases;
  std::optional<PromptScoring> scoring;
  std::optional<Constraint> constraint;
  bool drafts = false;
  // The prompt ends with a tool's result, so it goes on with the turn that an earlier prompt began.
  bool continues_turn = false;
  int32_t adapter = kNoAdapter;
  // For an embedding: the sequence generates nothing, and gives its final rows from this position
  // on.
  std::optional<int> first_exported;
};

class Sequence {
 public:
  // `prompt` must not be empty. `max_length` counts prompt and output together, and must exceed the
  // prompt's length unless there is something to score or export. The sequence shares cached pages
  // with those that have the same `cache_salt`, and without a salt it does not use the prefix
  // cache.
  Sequence(std::vector<int32_t> prompt, int max_length, const SamplingSettings& settings,
           std::optional<std::string> cache_salt, SequenceOptions options = {});

  // Fails, and changes nothing, if the token's mask, which must be ready, does not allow it.
  [[nodiscard]] bool Append(int32_t token);
  // Records that the next prompt token to be scored has got its score.
  void CountScore() { ++next_scored_; }

  // Records that the final rows before `position` have been given.
  void CountExported(int position) { next_exported_ = position; }

  // The better of two guesses at the next tokens, up to `room` of them: the lookup in the
  // sequence's own, and the model draft, as if that had at least `model_length`. Empty if the
  // sequence does not draft.
  DraftOffer OfferDraft(int room, int model_length = 0);
  // The first tokens of the last offer, which the constraint may not allow.
  std::vector<int32_t> Draft(int length) const;
  // Whether the last offer was the model draft.
  bool offered_model_draft() const { return offered_model_draft_; }
  ModelDraft& model_draft() { return model_draft_; }

  const std::vector<int32_t>& tokens() const { return tokens_; }
  int length() const { return static_cast<int>(tokens_.size()); }
  int prompt_length() const { return prompt_length_; }
  int max_length() const { return max_length_; }
  // Whether the sequence needs no more tokens, scores or final rows.
  bool is_complete() const {
    return length() == max_length_ && !wants_scores() &&
           next_exported_.value_or(length()) == length();
  }
  bool exports() const { return next_exported_.has_value(); }
  // The position up to which it needs rows. A token that completes an answer needs none.
  int rows_end() const { return exports() ? length() : max_length_ - 1; }
  bool wants_scores() const { return next_scored_ < prompt_length_; }
  // The first position whose logits or final row are still needed. The prefix cache has neither, so
  // this row must be computed.
  int first_wanted_row() const {
    return next_exported_.value_or((wants_scores() ? next_scored_ : length()) - 1);
  }
  int top_prompt_logprobs() const { return top_prompt_logprobs_; }
  const SamplingSettings& settings() const { return settings_; }
  std::span<const LogitBias> biases() const { return biases_; }
  // Null if the sequence has no constraint.
  MaskState* masks() { return masks_ ? &*masks_ : nullptr; }
  const MaskState* masks() const { return masks_ ? &*masks_ : nullptr; }
  const std::optional<std::string>& cache_salt() const { return cache_salt_; }
  bool continues_turn() const { return continues_turn_; }
  int32_t adapter() const { return adapter_; }
  // The last rows of a sampled span that may count as never run: the draft's, and the row before
  // them if its mask may be late.
  int UncertainRows(int drafted) const { return drafted + (masks_ ? 1 : 0); }
  // The tokens that penalties apply to. Empty unless the settings have penalties.
  std::span<const SeenToken> seen() const { return seen_; }

 private:
  void CountForPenalties(int32_t token, int output_count);

  std::vector<int32_t> tokens_;
  int prompt_length_;
  int max_length_;
  int next_scored_;  // The position of the next prompt token to be scored.
  int top_prompt_logprobs_;
  SamplingSettings settings_;
  std::vector<LogitBias> biases_;
  std::optional<MaskState> masks_;
  std::optional<std::string> cache_salt_;
  bool continues_turn_;
  int32_t adapter_;
  std::optional<int> next_exported_;
  std::vector<SeenToken> seen_;
  absl::flat_hash_map<int32_t, int32_t> seen_index_;  // From a token to its index in seen_.
  std::optional<NgramDrafter> ngrams_;                // Empty if the sequence does not draft.
  ModelDraft model_draft_;
  bool offered_model_draft_ = false;
};

}  // namespace reprise
