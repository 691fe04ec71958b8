#include "server/dialects/choices_writer.h"

#include <utility>

#include "engine/base/status.h"
#include "server/core/call.h"

namespace reprise {
namespace {

JsonText ReasonJson(const std::optional<Finish>& finish) {
  if (!finish) return nullptr;
  if (finish->reason == FinishReason::kToolCalls) return "tool_calls";
  const bool stopped =
      finish->reason == FinishReason::kEos || finish->reason == FinishReason::kStop;
  return stopped ? "stop" : "length";
}

// vLLM's stop_reason: the string or the token that ended the answer.
JsonText StopJson(const std::optional<Finish>& finish) {
  if (finish && finish->stop) return *finish->stop;
  return finish && finish->stop_token_id ? JsonText(*finish->stop_token_id) : JsonText::Omitted();
}

std::string DataLine(const std::string& data) { return Cat("data: ", data, "\n\n"); }

}  // namespace

ChoicesWriter::ChoicesWriter(const Field& body, const Generation& generation,
                             const ServedModel& model, const char* id_prefix, const char* object)
    : stream_(generation.stream),
      answers_per_prompt_(static_cast<int>(generation.request.n)),
      ends_with_usage_(body["stream_options"]["include_usage"].Bool() == true),
      usage_in_every_chunk_(body["stream_options"]["continuous_usage_stats"].Bool() == true),
      returns_token_ids_(body["return_token_ids"].Bool() == true) {
  head_.Add({"id", id_prefix + NewRandomId()});
  head_.Add({"object", object});
  head_.Add({"created", std::time(nullptr)});
  head_.Add({"model", model.NameFor(body["model"].String())});
  const std::string fingerprint = model.FingerprintFor(body["model"].String());
  head_.Add({"system_fingerprint", OnlyIf(!fingerprint.empty(), fingerprint)});
}

absl::Status ChoicesWriter::Begin(std::span<const TokenizedRequest> prompts) {
  for (const TokenizedRequest& tokenized : prompts) {
    prompt_tokens_ += std::ssize(tokenized.prompt.tokens);
    if (!returns_token_ids_) continue;
    prompt_token_ids_.push_back(ArrayOf(tokenized.prompt.tokens));
    CountAsKept(prompt_token_ids_.back().text().size() * (stream_ ? 1 : answers_per_prompt_));
  }
  return absl::OkStatus();
}

std::string ChoicesWriter::Add(const Event& event) {
  Answer& answer = answers_[event.index];
  if (opens_with_empty_chunk_ && !answer.has_begun && !event.token_ids.empty()) {
    const std::string opening = Add({.index = event.index});
    return opening + Add(event);
  }
  const bool is_first = !std::exchange(answer.has_begun, true);
  const size_t bytes = Keep(event, is_first);
  if (!stream_) CountAsKept(bytes + sizeof(uint32_t) * event.token_ids.size());
  output_tokens_ += std::ssize(event.token_ids);
  if (returns_token_ids_) {
    for (const uint32_t token : event.token_ids) answer.token_ids.Add(token);
  }
  if (event.end) {
    answer.finish = **event.end;
    reasoning_tokens_ += answer.finish->reasoning_tokens;
    // A prompt counts once, however many answers it has.
    if (event.index % answers_per_prompt_ == 0) cached_tokens_ += answer.finish->cached_tokens;
  }

  if (stream_) {
    std::string out =
        DataLine(Envelope(Array({Choice(event.index, is_first)}), usage_in_every_chunk_));
    if (!event.is_final()) return out;
    if (ends_with_usage_) out += DataLine(Envelope(Array({}), /*with_usage=*/true));
    return out + DataLine("[DONE]");
  }
  if (!event.is_final()) return "";
  JsonList choices;
  for (int i = 0; i < std::ssize(answers_); ++i) choices.Add(Choice(i, /*with_prompt=*/true));
  return Envelope(choices.AsArray(), /*with_usage=*/true);
}

std::string ChoicesWriter::Fail(const absl::Status& status) {
  return DataLine(ErrorBody(Dialect::kOpenAi, status).text());
}

JsonText ChoicesWriter::Choice(int index, bool with_prompt) {
  Answer& answer = answers_[index];
  JsonList choice;
  choice.Add({"index", index});
  TakeChoice(index, choice);
  choice.Add({"finish_reason", ReasonJson(answer.finish)});
  choice.Add({"stop_reason", StopJson(answer.finish)});
  if (returns_token_ids_) {
    if (with_prompt) choice.Add({"prompt_token_ids", prompt_token_ids_[PromptOf(index)]});
    choice.Add({"token_ids", std::exchange(answer.token_ids, {}).AsArray()});
  }
  return choice.AsObject();
}

JsonText ChoicesWriter::Usage() const {
  return Object({{"prompt_tokens", prompt_tokens_},
                 {"completion_tokens", output_tokens_},
                 {"total_tokens", prompt_tokens_ + output_tokens_},
                 {"prompt_tokens_details", Object({{"cached_tokens", cached_tokens_}})},
                 {"completion_tokens_details", Object({{"reasoning_tokens", reasoning_tokens_}})}});
}

std::string ChoicesWriter::Envelope(const JsonText& choices, bool with_usage) const {
  JsonList members = head_;
  members.Add({"choices", choices});
  if (with_usage) members.Add({"usage", Usage()});
  return members.AsObject().text();
}

}  // namespace reprise
