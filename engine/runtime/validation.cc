#include "engine/runtime/validation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <span>
#include <string_view>

#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/errors.h"

namespace reprise {
namespace {

// A device that flushes tiny floats to zero would divide by zero below this, and such a
// temperature can pick nothing but the likeliest token anyway.
constexpr float kMinTemperature = 1e-30F;

// A seed that the engine picks is below this, to survive a client that reads numbers as doubles.
constexpr uint64_t kSeedLimit = uint64_t{1} << 53;

// The message must begin with the field at fault.
template <typename... Pieces>
absl::Status BadRequest(const Pieces&... pieces) {
  return FieldError(ErrorReason::kBadRequest, Cat(pieces...));
}

absl::Status CheckAtMost(std::string_view field, size_t count, size_t limit, const char* unit) {
  if (count <= limit) return absl::OkStatus();
  return BadRequest(field, " has ", count, " ", unit, "; the limit is ", limit);
}

absl::Status CheckMessages(std::span<const ChatMessage> messages, bool continues) {
  constexpr std::array kRoles = {"system", "user", "assistant", "tool"};
  RETURN_IF_ERROR(CheckAtMost("messages", messages.size(), kMaxMessages, "entries"));
  for (size_t i = 0; i < messages.size(); ++i) {
    if (std::ranges::find(kRoles, messages[i].role) != kRoles.end()) continue;
    return BadRequest("messages[", i, "].role must be system, user, assistant or tool");
  }
  const bool ends_with_assistant = !messages.empty() && messages.back().role == "assistant";
  if (ends_with_assistant && !continues) {
    return BadRequest("messages must not end with the assistant, whose turn the model writes, ",
                      "unless continue_final_message is set");
  }
  if (continues && !ends_with_assistant) {
    return BadRequest("continue_final_message needs messages that end with the assistant");
  }
  if (continues && !messages.back().tool_calls.empty()) {
    return BadRequest("continue_final_message needs a last message without tool_calls");
  }
  return absl::OkStatus();
}

absl::Status CheckFloat(std::string_view field, float value, bool in_range, const char* range) {
  if (std::isfinite(value) && in_range) return absl::OkStatus();
  return BadRequest(field, " is ", value, "; it must be a finite number ", range);
}

absl::Status CheckFraction(std::string_view field, float value) {
  return CheckFloat(field, value, value >= 0 && value <= 1, "from 0 to 1");
}

absl::Status CheckPenalty(std::string_view field, float value) {
  return CheckFloat(field, value, std::abs(value) <= 2, "from -2 to 2");
}

absl::Status CheckFloats(const SamplingSettings& s) {
  RETURN_IF_ERROR(CheckFloat("temperature", s.temperature, s.temperature >= 0, "of 0 or more"));
  RETURN_IF_ERROR(CheckFraction("top_p", s.top_p));
  RETURN_IF_ERROR(CheckFraction("min_p", s.min_p));
  RETURN_IF_ERROR(
      CheckFloat("repetition_penalty", s.repetition_penalty, s.repetition_penalty > 0, "above 0"));
  RETURN_IF_ERROR(CheckPenalty("presence_penalty", s.presence_penalty));
  return CheckPenalty("frequency_penalty", s.frequency_penalty);
}

absl::Status CheckTopLogprobs(std::string_view field, uint32_t count) {
  if (count <= kMaxTopLogprobs) return absl::OkStatus();
  return BadRequest(field, " is ", count, "; the limit is ", kMaxTopLogprobs);
}

uint64_t NewSeed() {
  thread_local std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(0, kSeedLimit - 1)(entropy);
}

}  // namespace

absl::Status CheckTokenIds(std::string_view field, std::span<const uint32_t> ids, int vocab_size) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < static_cast<uint32_t>(vocab_size)) continue;
    return BadRequest(field, "[", i, "] is ", ids[i], "; token ids must be below vocab_size, ",
                      vocab_size);
  }
  return absl::OkStatus();
}

absl::Status CheckAnswerCount(size_t prompts, uint32_t n) {
  if (prompts == 0) return BadRequest("prompt is missing; a request needs at least one");
  if (n == 0) return BadRequest("n is 0; it must be 1 or more");
  if (prompts * n <= kMaxAnswers) return absl::OkStatus();
  return BadRequest(n > 1 ? "n" : "prompt", " asks for ", prompts * n,
                    " answers in all; the limit is ", kMaxAnswers);
}

absl::Status CheckEmbeddingCount(size_t inputs) {
  return CheckAtMost("inputs", inputs, kMaxEmbeddingInputs, "entries");
}

uint64_t SeedOfAnswer(uint64_t seed, uint32_t index) {
  return index == 0 ? seed : MixBits(MixBits(seed) + index) % kSeedLimit;
}

absl::Status CheckInput(const Input& input, int vocab_size) {
  const int given =
      !input.prompt.empty() + !input.messages.empty() + !input.prompt_token_ids.empty();
  if (given != 1) {
    return Error(
        ErrorReason::kBadRequest,
        Cat("exactly one of prompt, messages and prompt_token_ids must be set; found ", given));
  }
  if (!input.tools.empty() && input.messages.empty()) {
    return BadRequest("tools need messages, because the chat template shows them to the model");
  }
  if (!input.chat.reasoning_effort.empty() && input.messages.empty()) {
    return BadRequest("reasoning_effort needs messages, because only the chat template reads it");
  }
  if (!input.chat.chat_template_kwargs.empty() && input.messages.empty()) {
    return BadRequest("chat_template_kwargs need messages, because a raw prompt has no template");
  }
  RETURN_IF_ERROR(CheckMessages(input.messages, input.chat.continue_final_message));
  return CheckTokenIds("prompt_token_ids", input.prompt_token_ids, vocab_size);
}

absl::Status CheckStopping(const Request& request, int vocab_size) {
  if (request.max_tokens == 0U && !request.prompt_logprobs) {
    return BadRequest("max_tokens is 0; without prompt_logprobs it must be 1 or more, or unset");
  }
  RETURN_IF_ERROR(CheckAtMost("stop", request.stop.size(), kMaxStops, "strings"));
  for (size_t i = 0; i < request.stop.size(); ++i) {
    const std::string field = Cat("stop[", i, "]");
    if (request.stop[i].empty()) return BadRequest(field, " is empty; it needs at least one byte");
    RETURN_IF_ERROR(CheckAtMost(field, request.stop[i].size(), kMaxStopBytes, "bytes"));
    if (!IsUtf8(request.stop[i])) return BadRequest(field, " is not UTF-8");
  }
  RETURN_IF_ERROR(
      CheckAtMost("stop_token_ids", request.stop_token_ids.size(), kMaxStopTokenIds, "ids"));
  return CheckTokenIds("stop_token_ids", request.stop_token_ids, vocab_size);
}

absl::Status CheckStructuredOutputFields(const Request& request) {
  const int given =
      !request.json_schema.empty() + !request.regex.empty() + !request.choices.empty();
  if (given > 1) {
    return BadRequest(StructuredOutputField(request.rules()),
                      ": set at most one of json_schema, regex and choices; found ", given);
  }
  RETURN_IF_ERROR(CheckAtMost("regex", request.regex.size(), kMaxRegexBytes, "bytes"));
  if (!IsUtf8(request.regex)) return BadRequest("regex is not UTF-8");
  RETURN_IF_ERROR(CheckAtMost("choices", request.choices.size(), kMaxChoices, "strings"));
  size_t bytes = 0;
  for (const std::string& choice : request.choices) bytes += choice.size();
  RETURN_IF_ERROR(CheckAtMost("choices", bytes, kMaxChoicesBytes, "bytes in all"));
  for (size_t i = 0; i < request.choices.size(); ++i) {
    if (!IsUtf8(request.choices[i])) return BadRequest("choices[", i, "] is not UTF-8");
  }
  return absl::OkStatus();
}

absl::Status CheckCacheSalt(std::string_view salt) {
  return CheckAtMost("cache_salt", salt.size(), kMaxCacheSaltBytes, "bytes");
}

absl::StatusOr<SamplingSettings> ResolveSampling(const Request& request,
                                                 const SamplingSettings& defaults, int vocab_size) {
  RETURN_IF_ERROR(CheckTopLogprobs("logprobs", request.logprobs.value_or(0)));
  const SamplingFields& fields = request.sampling;
  const int64_t top_k = fields.top_k.value_or(defaults.top_k);
  SamplingSettings settings = {
      .seed = request.seed ? *request.seed : NewSeed(),
      .temperature = fields.temperature.value_or(defaults.temperature),
      .min_p = fields.min_p.value_or(defaults.min_p),
      .top_k = top_k < vocab_size ? static_cast<int32_t>(top_k) : 0,
      .top_p = fields.top_p.value_or(defaults.top_p),
      .repetition_penalty = fields.repetition_penalty.value_or(defaults.repetition_penalty),
      .presence_penalty = fields.presence_penalty.value_or(defaults.presence_penalty),
      .frequency_penalty = fields.frequency_penalty.value_or(defaults.frequency_penalty),
      .top_logprobs = request.logprobs ? static_cast<int32_t>(*request.logprobs) : -1};
  RETURN_IF_ERROR(CheckFloats(settings));
  if (settings.temperature < kMinTemperature) settings.temperature = 0;
  return settings;
}

absl::StatusOr<std::vector<LogitBias>> ResolveBiases(const Request& request,
                                                     std::span<const int32_t> suppressed,
                                                     int vocab_size) {
  RETURN_IF_ERROR(CheckAtMost("logit_bias", request.logit_bias.size(),
                              kMaxLogitBiases - suppressed.size(), "entries"));
  constexpr float kBan = -1e9;
  std::map<uint32_t, float> by_token = request.logit_bias;
  for (const int32_t token : suppressed) {
    if (token < vocab_size) by_token.try_emplace(token, kBan);
  }
  std::vector<LogitBias> biases;
  for (const auto& [token, bias] : by_token) {
    if (token >= static_cast<uint32_t>(vocab_size)) {
      return BadRequest("logit_bias has the key ", token, "; token ids must be below vocab_size, ",
                        vocab_size);
    }
    if (!std::isfinite(bias)) {
      return BadRequest("logit_bias[", token, "] is ", bias, "; it must be a finite number");
    }
    biases.push_back({static_cast<int32_t>(token), bias});
  }
  return biases;
}

absl::StatusOr<std::optional<PromptScoring>> ResolveScoring(const Request& request,
                                                            int64_t prompt_tokens, int max_length) {
  if (!request.prompt_logprobs) return std::nullopt;
  const auto [start, top] = *request.prompt_logprobs;
  RETURN_IF_ERROR(CheckTopLogprobs("prompt_logprobs.top", top));
  if (start > prompt_tokens) {
    return BadRequest("prompt_logprobs.start is ", start, "; the limit is the prompt's length, ",
                      prompt_tokens);
  }
  const int64_t first = std::max<int64_t>(start, 1);
  if (first < prompt_tokens) return PromptScoring{static_cast<int>(first), static_cast<int>(top)};
  if (max_length > prompt_tokens) return std::nullopt;
  return WithField(
      Error(ErrorReason::kBadRequest,
            Cat(request.max_tokens == 0U ? "max_tokens is 0" : "the prompt fills the context",
                " and there is nothing to score: prompt_logprobs begins at position ", first,
                ", and the prompt ends at ", prompt_tokens - 1)),
      "prompt_logprobs");
}

}  // namespace reprise
