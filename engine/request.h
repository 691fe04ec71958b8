// What a caller asks of the engine, and what comes back. A field means what the field of that name
// means in proto/reprise/v1/inference.proto.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chat/prompt.h"
#include "kernels/sampling.h"

namespace reprise {

using Clock = std::chrono::steady_clock;
using RequestId = uint64_t;

inline constexpr int kMaxStops = 64;
inline constexpr int kMaxStopBytes = 1024;
inline constexpr int kMaxStopTokenIds = 1024;
inline constexpr int kMaxMessages = 16384;
inline constexpr int kMaxCacheSaltBytes = 1024;
inline constexpr int kMaxAnswers = 256;  // Of one request, over all its prompts.
inline constexpr int kMaxEmbeddingInputs = 2048;
inline constexpr int kMaxChoices = 4096;
inline constexpr int kMaxChoicesBytes = 128 << 10;  // Of all choices together.
inline constexpr int kMaxRegexBytes = 32 << 10;
inline constexpr size_t kMaxDetokenizedBytes = 8 << 20;

// Exactly one of `prompt`, `messages` and `prompt_token_ids` must be non-empty.
struct Input {
  std::string prompt;
  std::vector<ChatMessage> messages;
  std::vector<uint32_t> prompt_token_ids;
  std::optional<bool> thinking;
  // `tools` and `chat` need `messages`.
  std::vector<Tool> tools;
  ChatOptions chat;
};

// An unset field takes the model's default.
struct SamplingFields {
  std::optional<float> temperature;
  std::optional<uint32_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
};

struct PromptLogprobs {
  uint32_t start = 0;
  uint32_t top = 0;
};

struct EmbeddingFields {
  std::optional<uint32_t> dimensions;
  std::string prompt_name;
};

// `ignore_eos` and the stop conditions also apply under a schema or tools. So a stop may cut a JSON
// document short, and with `ignore_eos` a complete document is followed by nothing but EOS tokens.
struct Request {
  Input input;
  std::optional<uint32_t> max_tokens;
  std::vector<std::string> stop;
  std::vector<uint32_t> stop_token_ids;
  bool ignore_eos = false;
  SamplingFields sampling;
  std::optional<uint64_t> seed;
  std::optional<uint32_t> logprobs;
  std::string cache_salt;
  std::map<uint32_t, float> logit_bias;
  std::optional<PromptLogprobs> prompt_logprobs;
  std::string json_schema;
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::string tool_name;
  bool single_tool_call = false;
  std::string regex;
  std::vector<std::string> choices;
  uint32_t n = 1;

  std::string adapter;  // The name of one of EngineInfo::adapters. Empty for the base model.
  // Asks for the embedding of the input's `prompt` or `prompt_token_ids`, and for no tokens. Of the
  // fields above, only `adapter` and `cache_salt` then apply.
  std::optional<EmbeddingFields> embedding;

  // Asks for Event::call_pieces, and for an empty event when the request leaves the queue.
  bool reports_progress = false;
  // Allows drafts for this request, if EngineOptions::speculation is on. Drafts never change the
  // answer.
  bool speculation = true;
  // Identifies the caller. Requests with different scopes share no cached prefix or grammar.
  std::string cache_scope;

  // Timings count from here, so they include tokenising.
  Clock::time_point arrival = Clock::now();
  Clock::time_point deadline = Clock::time_point::max();

  AnswerRules rules() const {
    return {json_schema, input.tools, tool_choice, tool_name, single_tool_call, regex, choices};
  }
};

// A request that has been checked and tokenised, and may still need a grammar.
struct TokenizedRequest {
  Request request;
  SamplingSettings settings;
  std::vector<LogitBias> biases;
  Prompt prompt;
};

// How much work a caller's thread may spend on a grammar that is not in the cache.
enum class CompileEffort {
  kNone,
  kBrief,  // Some tens of milliseconds, which is enough for most schemas.
  kFull,
};

struct ScoredToken {
  uint32_t token_id = 0;
  float logprob = 0;
  std::string bytes;

  bool operator==(const ScoredToken&) const = default;
};

struct TokenScores {
  ScoredToken chosen;
  std::vector<ScoredToken> top;  // Likeliest first.

  bool operator==(const TokenScores&) const = default;
};

enum class FinishReason { kEos, kStop, kMaxTokens, kContextFull, kToolCalls };

struct Finish {
  FinishReason reason = FinishReason::kEos;
  // With kStop, `stop` or `stop_token_id` says what matched.
  std::optional<std::string> stop;
  std::optional<uint32_t> stop_token_id;
  int prompt_tokens = 0;
  int cached_tokens = 0;
  int output_tokens = 0;
  int reasoning_tokens = 0;
  uint64_t seed = 0;
  Clock::duration queue_time{};
  Clock::duration time_to_first_token{};
  Clock::duration total_time{};
  std::string fingerprint;
};

// What is new in one of a request's answers. Any field may be empty.
struct Event {
  int index = 0;  // Which answer. A request's answers are numbered from 0, prompt by prompt.
  std::string text;
  std::string reasoning;
  std::vector<uint32_t> token_ids;
  std::vector<TokenScores> logprobs;  // One for each of token_ids, when asked for.
  // At most one per event. They come in the prompt's order, and before any generated token.
  std::vector<TokenScores> prompt_logprobs;
  std::vector<CallPiece> call_pieces;  // Only with Request::reports_progress.
  std::vector<ToolCall> tool_calls;    // Each comes once, whole.
  std::vector<float> embedding;        // Comes whole, with the Finish.
  // Set on an answer's last event. An error is CANCELLED, DEADLINE_EXCEEDED or one of
  // engine/errors.h. It comes with nothing else, and ends all of the request's answers.
  std::optional<absl::StatusOr<Finish>> end;
  bool more_answers = false;  // With a Finish: some other answer has not ended yet.

  // Whether this is the request's last event.
  bool is_final() const { return end && !more_answers; }
};

// Receives a request's events. It runs on the engine's thread, perhaps before Generate has
// returned, so it must not wait for anything. It may call Cancel, Suspend and Resume. It is
// destroyed after the final event.
using EventSink = std::function<void(Event)>;

}  // namespace reprise
