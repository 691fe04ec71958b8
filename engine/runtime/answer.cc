#include "engine/runtime/answer.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "engine/base/status.h"
#include "engine/chat/tool_calls/tool_checks.h"
#include "engine/errors.h"

namespace reprise {
namespace {

absl::Status EngineFault(const char* what) {
  return Error(
      ErrorReason::kEngineFault,
      Cat(what, "; if that recurs, check the weights and the back end with `reprise verify`"));
}

absl::Status FailureOf(const NewToken& token, std::string_view constraining_field) {
  if (!token.mask_status.ok()) {
    return WithField(
        Error(ErrorReason::kBadRequest, Cat(constraining_field, ": ", token.mask_status.message())),
        constraining_field);
  }
  return EngineFault(token.sample->token == SampledToken::kNotFinite
                         ? "the model's logits for this request are not finite"
                         : "the back end chose a token that this request's grammar forbids");
}

absl::Status ArgumentsTooLong(const ToolCall& call) {
  return FieldError(ErrorReason::kBadRequest,
                    Cat("tools: the model called ", call.name, " with ", call.arguments.size(),
                        " bytes of arguments; the limit is ", kMaxArgumentBytes,
                        ", so bound their length in the tool's parameters"));
}

// The paths of a tool's unenforced keywords. If they are too long for one message, "#", the root of
// the schema, stands for them all.
std::vector<std::string> BoundUncheckedPaths(std::span<const std::string> paths) {
  size_t bytes = 0;
  for (const std::string& path : paths) bytes += kUncheckedPathOverhead + path.size();
  if (bytes > kMaxUncheckedBytes) return {"#"};
  return {paths.begin(), paths.end()};
}

}  // namespace

Answer::Answer(const Request& request, const Prompt& prompt, uint64_t seed, const TextCodec& codec,
               std::span<const int32_t> eos_tokens, std::optional<Matcher> matcher,
               std::string fingerprint, Observer& observer)
    : codec_(&codec),
      observer_(&observer),
      decoder_(codec.NewDecoder(prompt, request.stop, request.rules(), seed, matcher)),
      matcher_(std::move(matcher)),
      constraining_field_(ConstrainingField(request.rules())),
      eos_tokens_(request.ignore_eos ? std::span<const int32_t>() : eos_tokens),
      stop_token_ids_(request.stop_token_ids),
      max_tokens_(request.max_tokens),
      logprobs_(request.logprobs),
      top_prompt_logprobs_(request.prompt_logprobs.value_or(PromptLogprobs()).top),
      reports_pieces_(request.reports_progress),
      arrival_(request.arrival),
      finish_{.prompt_tokens = static_cast<int>(prompt.tokens.size()),
              .seed = seed,
              .fingerprint = std::move(fingerprint)} {
  std::ranges::sort(stop_token_ids_);
}

Answer Answer::WithSeed(uint64_t seed) const {
  Answer answer = *this;
  answer.decoder_.SetSeed(seed);
  answer.finish_.seed = seed;
  return answer;
}

Event Answer::Add(const NewToken& token, Clock::time_point now) {
  const SampledToken& sample = *token.sample;
  if (token.kind == NewToken::Kind::kFailure) return {.end = FailureOf(token, constraining_field_)};
  if (token.kind == NewToken::Kind::kScore) {
    Event event = {.prompt_logprobs = {ScoresOf(sample, top_prompt_logprobs_)}};
    if (!token.is_last) return event;
    RecordLatency(now, 0);
    event.end = MakeFinish(LimitReached(), token.cached_tokens, now);
    return event;
  }

  ++finish_.output_tokens;
  RecordLatency(now, token.later_in_step);
  DecodedText decoded;
  const std::optional<FinishReason> reason = Decode(token, decoded);
  for (ToolCall& call : decoded.tool_calls) {
    if (call.arguments.size() > kMaxArgumentBytes) return {.end = ArgumentsTooLong(call)};
    if (matcher_) call.unchecked = BoundUncheckedPaths(matcher_->Unchecked(call.name));
  }
  Event event = {.text = std::move(decoded.text),
                 .reasoning = std::move(decoded.reasoning),
                 .token_ids = {static_cast<uint32_t>(sample.token)},
                 .tool_calls = std::move(decoded.tool_calls)};
  if (reports_pieces_) event.call_pieces = std::move(decoded.call_pieces);
  if (logprobs_) event.logprobs.push_back(ScoresOf(sample, static_cast<int>(*logprobs_)));
  if (reason) event.end = MakeFinish(*reason, token.cached_tokens, now);
  return event;
}

Event Answer::AddRows(const NewToken& token, std::span<const float> rows, Clock::time_point now) {
  Pooler& pooler = pooler_.value();
  pooler.Add(rows);
  if (!token.is_last) return {};
  Event event = {.embedding = pooler.Finish()};
  if (!std::ranges::all_of(event.embedding, [](float value) { return std::isfinite(value); })) {
    return {.end = EngineFault("the embedding of an input is not finite")};
  }
  RecordLatency(now, 0);
  event.end = MakeFinish(FinishReason::kEos, token.cached_tokens, now);
  return event;
}

// Reports a token's latency. The time since the previous token is divided evenly between this token
// and the `later_in_step` tokens that the same step gave after it.
void Answer::RecordLatency(Clock::time_point now, int later_in_step) {
  if (!last_token_time_) {
    finish_.time_to_first_token = now - arrival_;
    observer_->OnFirstToken(finish_.queue_time, finish_.time_to_first_token);
    last_token_time_ = now;
    return;
  }
  const Clock::duration share = (now - *last_token_time_) / (1 + later_in_step);
  observer_->OnLaterToken(share);
  *last_token_time_ += share;
}

TokenScores Answer::ScoresOf(const SampledToken& sample, int top_logprobs) const {
  const auto scored = [this](int32_t token, float logprob) {
    return ScoredToken{static_cast<uint32_t>(token), logprob,
                       std::string(codec_->TokenBytes(token))};
  };
  TokenScores scores = {.chosen = scored(sample.token, sample.logprob)};
  const int count = std::min(top_logprobs, codec_->vocab_size());
  scores.top.reserve(count);
  for (const TokenLogprob& top : std::span(sample.top, count)) {
    scores.top.push_back(scored(top.token, top.logprob));
  }
  return scores;
}

// Appends the token's text to `out`, and returns a reason if the answer ends here. An EOS token
// or a stop token adds no text.
std::optional<FinishReason> Answer::Decode(const NewToken& new_token, DecodedText& out) {
  const int32_t token = new_token.sample->token;
  const bool is_stop = std::ranges::binary_search(stop_token_ids_, static_cast<uint32_t>(token));
  const bool is_eos = std::ranges::find(eos_tokens_, token) != eos_tokens_.end();
  if (!is_stop && !is_eos) {
    if (new_token.rules_out_calls) RuleOutCalls();
    decoder_.Add(token, out);
    if (!new_token.is_last && !decoder_.matched_stop()) return std::nullopt;
  }
  // The text that the decoder has held back may complete a stop string.
  decoder_.Finish(out, is_eos ? AnswerEnd::kWhole : AnswerEnd::kCutOff);

  finish_.stop = decoder_.matched_stop();
  if (finish_.stop) return FinishReason::kStop;
  if (is_stop) {
    finish_.stop_token_id = token;
    return FinishReason::kStop;
  }
  if (is_eos) return decoder_.called_tools() ? FinishReason::kToolCalls : FinishReason::kEos;
  return LimitReached();
}

FinishReason Answer::LimitReached() const {
  return max_tokens_ == static_cast<uint32_t>(finish_.output_tokens) ? FinishReason::kMaxTokens
                                                                     : FinishReason::kContextFull;
}

Finish Answer::MakeFinish(FinishReason reason, int cached_tokens, Clock::time_point now) {
  has_ended_ = true;
  finish_.reason = reason;
  finish_.cached_tokens = cached_tokens;
  finish_.reasoning_tokens = decoder_.reasoning_tokens();
  finish_.total_time = now - arrival_;
  observer_->OnFinish(finish_);
  return finish_;
}

}  // namespace reprise
