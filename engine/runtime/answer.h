// One request's answer as it grows: makes an event of each sample, and says when the answer ends.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/chat/text_codec.h"
#include "engine/constraint/matcher.h"
#include "engine/observer.h"
#include "engine/request.h"
#include "engine/scheduler/scheduler.h"
#include "kernels/sampling.h"

namespace reprise {

class Answer {
 public:
  // `codec`, `eos_tokens` and `observer` outlive it. The matchers are from MatcherFor and
  // CallMatcherFor.
  Answer(const Request& request, const Prompt& prompt, uint64_t seed, const TextCodec& codec,
         std::span<const int32_t> eos_tokens, std::optional<Matcher> matcher,
         std::optional<Matcher> call_matcher, Observer& observer);

  // Ends the time in the queue.
  void Start(Clock::time_point now) { finish_.queue_time = now - arrival_; }

  // Nothing follows an event with an end.
  Event Add(const NewToken& token, Clock::time_point now);

  int prompt_tokens() const { return finish_.prompt_tokens; }
  // Since its first token, or its last score if it generates none.
  bool prompt_has_run() const { return last_token_.has_value(); }

 private:
  void Time(Clock::time_point now, int following);
  TokenScores ScoresOf(const SampledToken& sample, int top_logprobs) const;
  std::optional<FinishReason> Decode(int32_t token, bool is_last, DecodedText& out);
  FinishReason LimitReached() const;
  Finish End(FinishReason reason, int cached_tokens, Clock::time_point now);

  const TextCodec* codec_;
  Observer* observer_;
  OutputDecoder decoder_;
  std::optional<Matcher> matcher_;       // Never moved on: it says which keywords are not enforced.
  std::optional<Matcher> call_matcher_;  // Until it refuses a token.
  std::span<const int32_t> eos_tokens_;  // Empty if they are ignored.
  std::vector<uint32_t> stop_token_ids_;
  std::optional<uint32_t> max_tokens_;
  std::optional<uint32_t> logprobs_;
  int top_prompt_logprobs_;
  Clock::time_point arrival_;
  std::optional<Clock::time_point> last_token_;
  Finish finish_;  // As much of it as is known.
};

}  // namespace reprise
