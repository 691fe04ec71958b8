#include "engine/runtime/preparer.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "engine/chat/tool_calls/answer_grammar.h"
#include "engine/constraint/budget.h"
#include "engine/errors.h"
#include "engine/runtime/validation.h"

namespace reprise {
namespace {

absl::Status PromptTooLong(std::string_view length, int context) {
  return Error(ErrorReason::kContextLength,
               Cat("the prompt has ", length, ", and the context holds ", context,
                   " with the output; shorten the prompt"));
}

// Turns an error of the codec or of a grammar into one of engine/errors.h. The message begins with
// `field`, unless it names a part of the request already.
absl::Status FieldError(std::string_view field, const absl::Status& status) {
  const std::string message(status.message());
  const bool is_named = message.starts_with("messages[") || message.starts_with("tools");
  return Error(
      absl::IsFailedPrecondition(status) ? ErrorReason::kUnsupported : ErrorReason::kBadRequest,
      is_named ? message : Cat(field, ": ", message));
}

// The limit on the request's tokens, prompt and output together. A prompt that is scored needs no
// room for an output.
absl::StatusOr<int> MaxLength(const Request& request, int64_t prompt_tokens, int context) {
  if (prompt_tokens + (request.prompt_logprobs ? 0 : 1) > context) {
    return PromptTooLong(Cat(prompt_tokens, " tokens"), context);
  }
  return std::min<int64_t>(prompt_tokens + request.max_tokens.value_or(context), context);
}

int64_t CompileBudget(CompileEffort effort) {
  if (effort == CompileEffort::kNone) return 0;
  return constraint::Budget::kMaxSteps / (effort == CompileEffort::kBrief ? 30 : 1);
}

// The scope's length comes first, so that no choice of salt gives two scopes the same string.
std::string ScopedSalt(const Request& request) {
  return Cat(request.cache_scope.size(), ":", request.cache_scope, request.cache_salt);
}

Footprint::Shared GrammarFootprint(const Matcher& matcher) {
  return {matcher.grammar(), matcher.grammar_bytes()};
}

// An estimate of the memory that a request's Sequence and Answer hold, apart from grammars.
int64_t OwnBytes(const Request& request, const Sequence& sequence) {
  constexpr int64_t kFixedBytes = 4 << 10;
  constexpr int64_t kBytesPerSeenToken = 32;  // In a list, and in its index.
  constexpr int64_t kBytesPerStopByte = 9;    // With its entry in the search's table.
  constexpr int64_t kBytesPerTool = 1 << 10;  // The ways in which a call of it may begin.
  int64_t bytes = kFixedBytes + std::span(sequence.tokens()).size_bytes() +
                  sequence.biases().size_bytes() + kBytesPerSeenToken * sequence.seen().size() +
                  std::span(request.stop_token_ids).size_bytes() + request.cache_salt.size() +
                  kBytesPerTool * request.input.tools.size();
  for (const std::string& stop : request.stop) bytes += kBytesPerStopByte * stop.size();
  return bytes;
}

}  // namespace

Preparer::Preparer(const TextCodec& codec, const EngineInfo& info, const SamplingSettings& defaults,
                   const EngineOptions& options, Observer& observer)
    : codec_(codec),
      info_(info),
      observer_(observer),
      defaults_(defaults),
      prefix_cache_(options.prefix_cache),
      speculation_(options.speculation),
      grammars_(codec.vocabulary(), info.eos_token_ids) {}

absl::StatusOr<TokenizedRequest> Preparer::Check(Request request) const {
  RETURN_IF_ERROR(CheckStopping(request, info_.vocab_size));
  ASSIGN_OR_RETURN(const SamplingSettings settings,
                   ResolveSampling(request, defaults_, info_.vocab_size));
  ASSIGN_OR_RETURN(std::vector<LogitBias> biases, ResolveBiases(request, info_.vocab_size));
  RETURN_IF_ERROR(CheckCacheSalt(request.cache_salt));
  return TokenizedRequest{std::move(request), settings, std::move(biases)};
}

absl::StatusOr<std::optional<PreparedRequest>> Preparer::Build(const TokenizedRequest& tokenized,
                                                               CompileEffort effort) const {
  GrammarCache grammars =
      grammars_.ScopedView(tokenized.request.cache_scope, CompileBudget(effort));
  absl::StatusOr<PreparedRequest> prepared = BuildWithGrammars(tokenized, grammars);
  if (prepared.ok()) return *std::move(prepared);
  if (grammars.gave_up()) return std::nullopt;
  return prepared.status();
}

absl::StatusOr<PreparedRequest> Preparer::BuildWithGrammars(const TokenizedRequest& tokenized,
                                                            GrammarCache& grammars) const {
  const auto& [request, settings, biases, prompt] = tokenized;
  const int64_t prompt_tokens = std::ssize(prompt.tokens);
  ASSIGN_OR_RETURN(const int max_length, MaxLength(request, prompt_tokens, info_.context_length));
  SequenceOptions options = {.biases = biases, .drafts = speculation_ && request.speculation};
  ASSIGN_OR_RETURN(options.scoring, ResolveScoring(request, prompt_tokens, max_length));
  ASSIGN_OR_RETURN(options.constraint, MakeConstraint(request, prompt, grammars));
  absl::StatusOr<std::optional<Matcher>> call_matcher =
      CallMatcherFor(request.rules(), prompt, codec_.vocabulary(), grammars);
  if (!call_matcher.ok()) return FieldError("tools", call_matcher.status());

  Footprint footprint;
  if (options.constraint) footprint.shared.push_back(GrammarFootprint(options.constraint->matcher));
  if (*call_matcher) footprint.shared.push_back(GrammarFootprint(**call_matcher));
  Answer answer(request, prompt, settings.seed, codec_, info_.eos_token_ids,
                options.constraint ? std::optional(options.constraint->matcher) : std::nullopt,
                *std::move(call_matcher), observer_);
  Sequence sequence(prompt.tokens, max_length, settings,
                    prefix_cache_ ? std::optional(ScopedSalt(request)) : std::nullopt,
                    std::move(options));
  footprint.own_bytes = OwnBytes(request, sequence);
  return PreparedRequest{std::move(sequence), std::move(answer), std::move(footprint)};
}

absl::StatusOr<Prompt> Preparer::Encode(const Input& input, std::optional<int> context) const {
  RETURN_IF_ERROR(CheckInput(input, codec_.vocab_size()));
  if (!input.prompt_token_ids.empty()) {
    return Prompt{.tokens = {input.prompt_token_ids.begin(), input.prompt_token_ids.end()}};
  }
  const bool is_chat = !input.messages.empty();
  absl::StatusOr<Prompt> prompt =
      is_chat ? codec_.EncodeChat(input.messages, input.thinking, context, input.tools)
              : codec_.EncodePrompt(input.prompt, context);
  if (prompt.ok() && !prompt->tokens.empty()) return prompt;
  if (context && absl::IsOutOfRange(prompt.status())) {
    return PromptTooLong(Cat(prompt.status().message()), *context);
  }
  return FieldError(is_chat ? "messages" : "prompt",
                    prompt.ok() ? InvalidArgument("no tokens came of it") : prompt.status());
}

absl::StatusOr<std::optional<Constraint>> Preparer::MakeConstraint(const Request& request,
                                                                   const Prompt& prompt,
                                                                   GrammarCache& grammars) const {
  absl::StatusOr<std::optional<Matcher>> matcher =
      MatcherFor(request.rules(), prompt, codec_.vocabulary(), grammars);
  if (!matcher.ok()) return Error(ErrorReason::kBadRequest, Cat(matcher.status().message()));
  if (!*matcher) return std::nullopt;
  if (info_.eos_token_ids.empty()) {
    return Error(ErrorReason::kUnsupported,
                 "json_schema and tools need an EOS token to end the answer with, and the model "
                 "names none; set eos_token_id in its generation_config.json");
  }
  return Constraint{**std::move(matcher), MaskWords(info_.vocab_size)};
}

}  // namespace reprise
