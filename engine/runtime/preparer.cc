#include "engine/runtime/preparer.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/chat/tool_calls/answer_grammar.h"
#include "engine/constraint/budget.h"
#include "engine/errors.h"
#include "engine/runtime/validation.h"

namespace reprise {
namespace {

absl::Status PromptTooLong(const Input& input, std::string_view length, int context) {
  const char* raw_field = input.prompt.empty() ? "prompt_token_ids" : "prompt";
  return WithField(
      Error(ErrorReason::kContextLength, Cat("the prompt has ", length, ", and the context holds ",
                                             context, " with the output; shorten the prompt")),
      input.messages.empty() ? raw_field : "messages");
}

// Turns an error of the codec or of a grammar into one of engine/errors.h. The message begins with
// `field`, unless it names a part of the request already.
absl::Status ErrorIn(std::string_view field, const absl::Status& status) {
  const std::string message(status.message());
  constexpr std::array kNamedParts = {"messages", "tools", "chat_template_kwargs",
                                      "continue_final_message", "reasoning_effort"};
  const bool is_named =
      std::ranges::any_of(kNamedParts, [&](const char* part) { return message.starts_with(part); });
  return FieldError(
      absl::IsFailedPrecondition(status) ? ErrorReason::kUnsupported : ErrorReason::kBadRequest,
      is_named ? message : Cat(field, ": ", message));
}

// The limit on the request's tokens, prompt and output together. A prompt that is scored needs no
// room for an output.
absl::StatusOr<int> MaxLength(const Request& request, int64_t prompt_tokens, int context) {
  if (prompt_tokens + (request.prompt_logprobs ? 0 : 1) > context) {
    return PromptTooLong(request.input, Cat(prompt_tokens, " tokens"), context);
  }
  return std::min<int64_t>(prompt_tokens + request.max_tokens.value_or(context), context);
}

int64_t CompileBudget(CompileEffort effort) {
  if (effort == CompileEffort::kNone) return 0;
  return constraint::Budget::kMaxSteps / (effort == CompileEffort::kBrief ? 30 : 1);
}

Footprint::Shared GrammarFootprint(const Matcher& matcher) {
  return {matcher.grammar(), matcher.grammar_bytes()};
}

// An estimate of the memory that a request's Sequence and Answer hold, apart from grammars.
int64_t OwnBytes(const Request& request, const Sequence& sequence, const Answer& answer) {
  constexpr int64_t kFixedBytes = 4 << 10;
  constexpr int64_t kBytesPerSeenToken = 32;  // In a list, and in its index.
  constexpr int64_t kBytesPerStopByte = 9;    // With its entry in the search's table.
  constexpr int64_t kBytesPerTool = 1 << 10;  // The ways in which a call of it may begin.
  int64_t bytes = kFixedBytes + std::span(sequence.tokens()).size_bytes() +
                  sequence.biases().size_bytes() + kBytesPerSeenToken * sequence.seen().size() +
                  std::span(request.stop_token_ids).size_bytes() + request.cache_salt.size() +
                  kBytesPerTool * request.input.tools.size() + answer.kept_bytes();
  for (const std::string& stop : request.stop) bytes += kBytesPerStopByte * stop.size();
  return bytes;
}

}  // namespace

Preparer::Preparer(const TextCodec& codec, const EngineInfo& info, const SamplingSettings& defaults,
                   std::vector<int32_t> suppressed_tokens, Embedder embedder,
                   const EngineOptions& options, Observer& observer)
    : codec_(codec),
      info_(info),
      observer_(observer),
      defaults_(defaults),
      suppressed_tokens_(std::move(suppressed_tokens)),
      embedder_(std::move(embedder)),
      prefix_cache_(options.prefix_cache),
      speculation_(options.speculation),
      max_request_bytes_(options.max_request_bytes),
      grammars_(codec.vocabulary(), info.eos_token_ids) {}

absl::StatusOr<TokenizedRequest> Preparer::Check(Request request) const {
  if (!request.adapter.empty() && info_.FindAdapter(request.adapter) == nullptr) {
    return WithField(Error(ErrorReason::kUnknownModel,
                           Cat("there is no adapter named ", Excerpt(request.adapter))),
                     "model");
  }
  RETURN_IF_ERROR(CheckCacheSalt(request.cache_salt));
  if (request.embedding) {
    RETURN_IF_ERROR(embedder_.Check(request.input, *request.embedding));
    return TokenizedRequest{std::move(request)};
  }
  if (!info_.generates)
    return Error(ErrorReason::kUnsupported,
                 "this model has no output matrix, so it only gives embeddings");
  RETURN_IF_ERROR(CheckAnswerCount(1, request.n));
  RETURN_IF_ERROR(CheckStopping(request, info_.vocab_size));
  ASSIGN_OR_RETURN(const SamplingSettings settings,
                   ResolveSampling(request, defaults_, info_.vocab_size));
  ASSIGN_OR_RETURN(std::vector<LogitBias> biases,
                   ResolveBiases(request, suppressed_tokens_, info_.vocab_size));
  RETURN_IF_ERROR(CheckStructuredOutputFields(request));
  return TokenizedRequest{std::move(request), settings, std::move(biases)};
}

absl::StatusOr<std::optional<PreparedRequest>> Preparer::Build(
    std::span<const TokenizedRequest> prompts, CompileEffort effort) const {
  const bool embeds = !prompts.empty() && prompts[0].request.embedding;
  RETURN_IF_ERROR(
      embeds ? CheckEmbeddingCount(prompts.size())
             : CheckAnswerCount(prompts.size(), prompts.empty() ? 1 : prompts[0].request.n));
  const Request& first = prompts.front().request;
  GrammarCache grammars = grammars_.ScopedView(first.cache_scope, CompileBudget(effort));
  PreparedRequest prepared;
  for (const TokenizedRequest& tokenized : prompts) {
    const absl::Status status =
        embeds ? AddEmbedding(tokenized, prepared) : AddAnswers(tokenized, grammars, prepared);
    if (!status.ok() && grammars.gave_up()) return std::nullopt;
    RETURN_IF_ERROR(status);
  }
  return prepared;
}

absl::Status Preparer::AddAnswers(const TokenizedRequest& tokenized, GrammarCache& grammars,
                                  PreparedRequest& prepared) const {
  const auto& [request, settings, biases, prompt] = tokenized;
  const int64_t prompt_tokens = std::ssize(prompt.tokens);
  ASSIGN_OR_RETURN(const int max_length, MaxLength(request, prompt_tokens, info_.context_length));
  const std::vector<ChatMessage>& messages = request.input.messages;
  SequenceOptions options = {.biases = biases,
                             .drafts = speculation_ && request.speculation,
                             .continues_turn = !messages.empty() && messages.back().role == "tool",
                             .adapter = AdapterOf(request)};
  ASSIGN_OR_RETURN(options.scoring, ResolveScoring(request, prompt_tokens, max_length));
  ASSIGN_OR_RETURN(options.constraint, MakeConstraint(request, prompt, grammars));
  absl::StatusOr<std::optional<Matcher>> call_matcher =
      CallMatcherFor(request.rules(), prompt, codec_.vocabulary(), grammars);
  if (!call_matcher.ok()) return ErrorIn("tools", call_matcher.status());

  std::optional<Matcher> matcher;
  if (options.constraint) matcher = options.constraint->matcher;
  Footprint& footprint = prepared.footprint;
  if (matcher) footprint.shared.push_back(GrammarFootprint(*matcher));
  if (*call_matcher) footprint.shared.push_back(GrammarFootprint(**call_matcher));
  const std::optional<std::string> salt = SaltFor(request);
  Answer original(request, prompt, settings.seed, codec_, info_.eos_token_ids, matcher,
                  info_.FingerprintOf(request.adapter), observer_);
  if (*call_matcher && (*call_matcher)->is_dead()) {
    original.RuleOutCalls();
  } else if (options.constraint) {
    options.constraint->call_matcher = *std::move(call_matcher);
  }
  for (uint32_t i = 0; i < request.n; ++i) {
    SamplingSettings seeded = settings;
    seeded.seed = SeedOfAnswer(settings.seed, i);
    prepared.answers.push_back(original.WithSeed(seeded.seed));
    prepared.sequences.emplace_back(prompt.tokens, max_length, seeded, salt, options);
    footprint.own_bytes += OwnBytes(request, prepared.sequences.back(), original);
    if (prepared.answers.size() > 1 && footprint.own_bytes > max_request_bytes_) {
      return FieldError(ErrorReason::kBadRequest,
                        Cat("n: the prompts of so many answers take more than ", max_request_bytes_,
                            " bytes (--request-memory); ask for fewer"));
    }
  }
  return absl::OkStatus();
}

absl::Status Preparer::AddEmbedding(const TokenizedRequest& tokenized,
                                    PreparedRequest& prepared) const {
  const auto& [request, settings, biases, prompt] = tokenized;
  const auto tokens = static_cast<int>(prompt.tokens.size());
  const Pooler pooler = embedder_.NewPooler(request.embedding.value(), tokens);
  const Sequence& sequence = prepared.sequences.emplace_back(
      prompt.tokens, tokens, settings, SaltFor(request),
      SequenceOptions{.adapter = AdapterOf(request), .first_exported = pooler.first_position()});
  Answer& answer =
      prepared.answers.emplace_back(request, prompt, settings.seed, codec_, info_.eos_token_ids,
                                    std::nullopt, info_.FingerprintOf(request.adapter), observer_);
  answer.PoolWith(pooler);
  prepared.footprint.own_bytes += OwnBytes(request, sequence, answer);
  return absl::OkStatus();
}

int32_t Preparer::AdapterOf(const Request& request) const {
  const AdapterInfo* adapter = info_.FindAdapter(request.adapter);
  return adapter != nullptr ? static_cast<int32_t>(adapter - info_.adapters.data()) : kNoAdapter;
}

// The answers to one prompt compute it once by sharing its cached pages. So even with the prefix
// cache off they get a salt, which no other request has.
std::optional<std::string> Preparer::SaltFor(const Request& request) const {
  if (!prefix_cache_) return request.n > 1 ? std::optional(Cat(++private_salts_)) : std::nullopt;
  // The numbers come first, so that no choice of salt gives two adapters or scopes the same string.
  return Cat(AdapterOf(request), ":", request.cache_scope.size(), ":", request.cache_scope,
             request.cache_salt);
}

absl::StatusOr<Prompt> Preparer::Encode(const Request& request) const {
  const Input& input = request.input;
  if (!request.embedding) return EncodeInput(input, info_.context_length);
  RETURN_IF_ERROR(CheckInput(input, codec_.vocab_size()));
  const int limit = max_embedded_tokens();
  absl::StatusOr<Prompt> prompt =
      input.prompt.empty()
          ? EncodeInput(input, limit)
          : codec_.EncodeForEmbedding(embedder_.PromptFor(*request.embedding), input.prompt,
                                      embedder_.config().uses_chat_template, limit);
  if (prompt.ok() && prompt->tokens.empty())
    return ErrorIn("prompt", InvalidArgument("no tokens came of it"));
  if (prompt.ok() && std::ssize(prompt->tokens) <= limit) return prompt;
  if (!prompt.ok() && !absl::IsOutOfRange(prompt.status()))
    return ErrorIn("prompt", prompt.status());
  return FieldError(
      ErrorReason::kContextLength,
      Cat(input.prompt.empty() ? "prompt_token_ids" : "prompt", " has ",
          prompt.ok() ? Cat(prompt->tokens.size(), " tokens") : Cat(prompt.status().message()),
          ", and an embedding takes at most ", limit, "; split the text"));
}

absl::StatusOr<Prompt> Preparer::EncodeInput(const Input& input, std::optional<int> context) const {
  RETURN_IF_ERROR(CheckInput(input, codec_.vocab_size()));
  if (!input.prompt_token_ids.empty()) {
    return Prompt{.tokens = {input.prompt_token_ids.begin(), input.prompt_token_ids.end()}};
  }
  const bool is_chat = !input.messages.empty();
  absl::StatusOr<Prompt> prompt =
      is_chat ? codec_.EncodeChat(input.messages, input.thinking, context, input.tools, input.chat)
              : codec_.EncodePrompt(input.prompt, context);
  if (prompt.ok() && !prompt->tokens.empty()) return prompt;
  if (context && absl::IsOutOfRange(prompt.status())) {
    return PromptTooLong(input, Cat(prompt.status().message()), *context);
  }
  return ErrorIn(is_chat ? "messages" : "prompt",
                 prompt.ok() ? InvalidArgument("no tokens came of it") : prompt.status());
}

absl::StatusOr<std::optional<Constraint>> Preparer::MakeConstraint(const Request& request,
                                                                   const Prompt& prompt,
                                                                   GrammarCache& grammars) const {
  absl::StatusOr<std::optional<Matcher>> matcher =
      MatcherFor(request.rules(), prompt, codec_.vocabulary(), grammars);
  if (!matcher.ok()) return FieldError(ErrorReason::kBadRequest, Cat(matcher.status().message()));
  if (!*matcher) return std::nullopt;
  if (info_.eos_token_ids.empty()) {
    return FieldError(ErrorReason::kUnsupported,
                      Cat(ConstrainingField(request.rules()),
                          ": a constrained answer needs an EOS token to end with, and the model "
                          "names none; set eos_token_id in its generation_config.json"));
  }
  return Constraint{**std::move(matcher), MaskWords(info_.vocab_size)};
}

}  // namespace reprise
