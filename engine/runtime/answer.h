// One answer of a request, while it is generated. Turns each of the scheduler's tokens into an
// Event, with its text, tool calls and log-probabilities, and decides when the answer ends. The
// answer may be an embedding instead.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/chat/text_codec.h"
#include "engine/constraint/matcher.h"
#include "engine/observer.h"
#include "engine/request.h"
#include "engine/runtime/pooler.h"
#include "engine/scheduler/scheduler.h"
#include "kernels/sampling.h"

namespace reprise {

class Answer {
 public:
  // `codec`, `eos_tokens` and `observer` must outlive the answer. `matcher` is from MatcherFor
  // (engine/chat/tool_calls/answer_grammar.h).
  Answer(const Request& request, const Prompt& prompt, uint64_t seed, const TextCodec& codec,
         std::span<const int32_t> eos_tokens, std::optional<Matcher> matcher,
         std::string fingerprint, Observer& observer);

  // Makes the answer an embedding.
  void PoolWith(Pooler pooler) { pooler_ = std::move(pooler); }
  // From now on the answer is text, even if it looks like a tool call.
  void RuleOutCalls() { decoder_.RuleOutCalls(); }
  // Another answer to the same prompt. This one must have had no token yet.
  Answer WithSeed(uint64_t seed) const;
  // The memory that the answer keeps for the text that it continues.
  int64_t kept_bytes() const { return static_cast<int64_t>(decoder_.kept_bytes()); }

  // Called whenever the answer starts to run. Returns false after a preemption.
  bool EndQueueTime(Clock::time_point now) {
    if (std::exchange(has_started_, true)) return false;
    finish_.queue_time = now - arrival_;
    return true;
  }

  // Must not be called once the answer has ended.
  Event Add(const NewToken& token, Clock::time_point now);
  // Add, for a token that stands for these final rows.
  Event AddRows(const NewToken& token, std::span<const float> rows, Clock::time_point now);

  bool has_ended() const { return has_ended_; }
  int prompt_tokens() const { return finish_.prompt_tokens; }
  // True from the first generated token, or from the answer's end if no token is generated.
  bool prompt_has_run() const { return last_token_time_.has_value(); }

 private:
  void RecordLatency(Clock::time_point now, int later_in_step);
  TokenScores ScoresOf(const SampledToken& sample, int top_logprobs) const;
  std::optional<FinishReason> Decode(const NewToken& new_token, DecodedText& out);
  FinishReason LimitReached() const;
  Finish MakeFinish(FinishReason reason, int cached_tokens, Clock::time_point now);

  const TextCodec* codec_;
  Observer* observer_;
  OutputDecoder decoder_;
  // Never advanced. It is only asked which keywords of a tool's schema are not enforced.
  std::optional<Matcher> matcher_;
  std::optional<Pooler> pooler_;
  std::string_view constraining_field_;
  std::span<const int32_t> eos_tokens_;   // Empty with ignore_eos.
  std::vector<uint32_t> stop_token_ids_;  // Sorted.
  std::optional<uint32_t> max_tokens_;
  std::optional<uint32_t> logprobs_;
  int top_prompt_logprobs_;
  bool reports_pieces_;
  bool has_started_ = false;
  bool has_ended_ = false;
  Clock::time_point arrival_;
  std::optional<Clock::time_point> last_token_time_;
  Finish finish_;  // Filled in as the answer grows.
};

}  // namespace reprise
