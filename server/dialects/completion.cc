// OpenAI's /v1/completions.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "server/core/call.h"
#include "server/dialects/choices_writer.h"
#include "server/dialects/common_fields.h"
#include "server/dialects/endpoints.h"
#include "server/dialects/openai_fields.h"

namespace reprise {
namespace {

constexpr uint32_t kDefaultMaxTokens = 16;  // As in OpenAI's API and vLLM.

// Names are the keys of top_logprobs, so a token that is part of a character is named by its bytes,
// as OpenAI does. U+FFFD would give many tokens one name.
std::string TokenName(std::string_view bytes) {
  if (IsUtf8(bytes)) return Cat(bytes);
  std::string name = "bytes:";
  for (const char byte : bytes)
    absl::StrAppendFormat(&name, "\\x%02x", static_cast<unsigned char>(byte));
  return name;
}

// The likeliest tokens, and the chosen one if it is not among them.
JsonText LikeliestJson(const TokenScores& scores) {
  JsonList members;
  std::set<std::string> names;
  const auto add = [&](const ScoredToken& token) {
    const auto [name, is_new] = names.insert(TokenName(token.bytes));
    if (is_new) members.Add({*name, LogprobJson(token.logprob)});
  };
  std::ranges::for_each(scores.top, add);
  add(scores.chosen);
  return members.AsObject();
}

class CompletionWriter final : public ChoicesWriter {
 public:
  CompletionWriter(const Field& body, const Generation& generation, const ServedModel& model,
                   bool echoes)
      : ChoicesWriter(body, generation, model, "cmpl-", "text_completion"),
        engine_(*model.engine()),
        has_logprobs_(generation.request.logprobs.has_value()),
        echoes_(echoes) {}

  absl::Status Begin(std::span<const TokenizedRequest> prompts) override {
    for (size_t i = 0; echoes_ && i < prompts.size(); ++i) {
      const Input& input = prompts[i].request.input;
      Echo& echo = prompts_.emplace_back(Echo{input.prompt, prompts[i].prompt.tokens.front()});
      if (echo.text.empty()) {
        ASSIGN_OR_RETURN(echo.text, engine_.Detokenize(input.prompt_token_ids));
      }
      echo_bytes_ += echo.text.size();
      if (echo_bytes_ > kMaxDetokenizedBytes) {
        return FieldError(
            ErrorReason::kBadRequest,
            Cat("echo: the prompts' text exceeds the limit of ", kMaxDetokenizedBytes, " bytes"));
      }
    }
    CountAsKept(echo_bytes_);
    return ChoicesWriter::Begin(prompts);
  }

 private:
  struct Echo {
    std::string text;
    int32_t first_token;  // It has no score, so no event brings it.
  };

  // The whole answer, or in a stream what is new in it.
  struct Completion {
    std::string text;
    JsonList tokens, logprobs, likeliest, offsets;

    size_t bytes() const {
      return text.size() + tokens.bytes() + logprobs.bytes() + likeliest.bytes() + offsets.bytes();
    }
  };

  size_t Keep(const Event& event, bool is_first) override {
    Completion& completion = completions_[event.index];
    const size_t bytes_before = completion.bytes();
    if (is_first && echoes_) {
      const Echo& echo = prompts_[PromptOf(event.index)];
      completion.text = echo.text;
      AddToken(event.index, engine_.TokenBytes(echo.first_token), nullptr, nullptr);
    }
    completion.text += event.text;
    for (const auto* list : {&event.prompt_logprobs, &event.logprobs}) {
      for (const TokenScores& scores : *list) {
        AddToken(event.index, scores.chosen.bytes, LogprobJson(scores.chosen.logprob),
                 LikeliestJson(scores));
      }
    }
    return completion.bytes() - bytes_before;
  }

  void AddToken(int index, std::string_view bytes, const JsonText& logprob,
                const JsonText& likeliest) {
    if (!has_logprobs_) return;
    Completion& completion = completions_[index];
    completion.tokens.Add(TokenName(bytes));
    completion.logprobs.Add(logprob);
    completion.likeliest.Add(likeliest);
    completion.offsets.Add(characters_[index]);
    characters_[index] += std::ssize(bytes) - std::ranges::count_if(bytes, IsContinuationByte);
  }

  void TakeChoice(int index, JsonList& choice) override {
    const Completion completion = std::exchange(completions_[index], {});
    choice.Add({"text", completion.text});
    choice.Add({"logprobs", has_logprobs_
                                ? Object({{"tokens", completion.tokens.AsArray()},
                                          {"token_logprobs", completion.logprobs.AsArray()},
                                          {"top_logprobs", completion.likeliest.AsArray()},
                                          {"text_offset", completion.offsets.AsArray()}})
                                : nullptr});
  }

  const Engine& engine_;
  const bool has_logprobs_;
  const bool echoes_;
  std::vector<Echo> prompts_;
  size_t echo_bytes_ = 0;
  std::map<int, Completion> completions_;  // By answer, as is the next.
  std::map<int, int64_t> characters_;      // In the tokens so far.
};

// Each prompt of a batch gets a copy of the request's constraint.
size_t ConstraintBytes(const Request& request) {
  size_t bytes = request.json_schema.size() + request.regex.size();
  for (const std::string& choice : request.choices) bytes += sizeof(std::string) + choice.size();
  return bytes;
}

}  // namespace

Generation ReadCompletion(const Field& body, const ServedModel& model) {
  Generation generation = ReadCommonFields(body);
  Request& request = generation.request;
  ReadFormat(body["response_format"], body["response_format"]["json_schema"], generation);
  request.max_tokens = kDefaultMaxTokens;
  ReadMaxTokens(body["max_tokens"].Or(body["n_predict"]), generation);
  ReadStop(body["stop"], generation);
  request.n = body["n"].Count().value_or(1);
  request.logprobs = body["logprobs"].Count();
  const bool echoes = body["echo"].Bool().value_or(false);
  // The engine takes a request for no tokens only if it has a prompt to score.
  if (echoes && (request.logprobs || request.max_tokens == 0U)) {
    request.prompt_logprobs = {.top = request.logprobs.value_or(0)};
    generation.names.AddLoosely("prompt_logprobs", "echo");
  }

  const Field prompt = body["prompt"].Required();
  generation.names.Add("prompt_token_ids", "prompt");
  ReadPrompts(prompt, kMaxAnswers, generation);
  if (generation.more_prompts.size() * ConstraintBytes(request) > kMaxRequestBytes) {
    prompt.Refuse(
        Cat("has too many entries for so large a constraint: their product is limited to ",
            kMaxRequestBytes, " bytes"));
  }

  body["add_special_tokens"].RequireDefault("true");
  body["suffix"].RequireDefault("\"\"");
  generation.writer = std::make_unique<CompletionWriter>(body, generation, model, echoes);
  return generation;
}

}  // namespace reprise
