// OpenAI's /v1/chat/completions.

#include <map>
#include <utility>

#include "server/dialects/choices_writer.h"
#include "server/dialects/common_fields.h"
#include "server/dialects/endpoints.h"
#include "server/dialects/openai_fields.h"

namespace reprise {
namespace {

class ChatWriter final : public ChoicesWriter {
 public:
  ChatWriter(const Field& body, const Generation& generation, const ServedModel& model)
      : ChoicesWriter(body, generation, model, "chatcmpl-",
                      generation.stream ? "chat.completion.chunk" : "chat.completion"),
        has_logprobs_(generation.request.logprobs.has_value()),
        shows_reasoning_(body["include_reasoning"].Bool() != false) {
    // The openai SDK counts the scores in the first chunk of a later answer twice.
    opens_with_empty_chunk_ = stream_ && generation.request.n > 1;
  }

 private:
  // The whole message, or in a stream what is new in it.
  struct Message {
    bool has_role = false;
    std::string text;
    std::string reasoning;
    JsonList tool_calls;
    JsonList logprobs;

    size_t bytes() const {
      return text.size() + 2 * reasoning.size() + tool_calls.bytes() + logprobs.bytes();
    }
  };

  size_t Keep(const Event& event, bool is_first) override {
    Message& message = messages_[event.index];
    const size_t bytes_before = message.bytes();
    message.has_role |= is_first;
    message.text += event.text;
    if (shows_reasoning_) message.reasoning += event.reasoning;
    for (const TokenScores& scores : event.logprobs) message.logprobs.Add(ScoresJson(scores));
    if (stream_) {
      for (const CallPiece& piece : event.call_pieces) {
        message.tool_calls.Add(PieceJson(piece, calls_begun_[event.index]));
      }
    } else {
      for (const ToolCall& call : event.tool_calls) {
        message.tool_calls.Add(
            Object({{"id", call.id},
                    {"type", "function"},
                    {"function", Object({{"name", call.name}, {"arguments", call.arguments}})}}));
      }
    }
    return message.bytes() - bytes_before;
  }

  static JsonText PieceJson(const CallPiece& piece, int& calls_begun) {
    const bool begins = !piece.name.empty();
    calls_begun += begins;
    return Object({{"index", calls_begun - 1},
                   {"id", OnlyIf(begins, piece.id)},
                   {"type", OnlyIf(begins, "function")},
                   {"function", Object({{"name", OnlyIf(begins, piece.name)},
                                        {"arguments", piece.arguments}})}});
  }

  void TakeChoice(int index, JsonList& choice) override {
    const Message message = std::exchange(messages_[index], {});
    const bool has_calls = !message.tool_calls.empty();
    const bool thinks = !message.reasoning.empty();
    JsonText content = message.text;
    if (message.text.empty() && has_calls) content = nullptr;
    if (message.text.empty() && stream_ && (has_calls || thinks)) content = JsonText::Omitted();
    // Clients are divided over the name of the reasoning, so it has both.
    choice.Add({stream_ ? "delta" : "message",
                Object({{"role", OnlyIf(message.has_role, "assistant")},
                        {"content", content},
                        {"refusal", OnlyIf(!stream_, nullptr)},
                        {"reasoning", OnlyIf(thinks, message.reasoning)},
                        {"reasoning_content", OnlyIf(thinks, message.reasoning)},
                        {"tool_calls", OnlyIf(has_calls, message.tool_calls.AsArray())}})});
    choice.Add({"logprobs", has_logprobs_ ? Object({{"content", message.logprobs.AsArray()},
                                                    {"refusal", nullptr}})
                                          : nullptr});
  }

  const bool has_logprobs_;
  const bool shows_reasoning_;
  std::map<int, Message> messages_;  // By answer, as is the next.
  std::map<int, int> calls_begun_;
};

}  // namespace

Generation ReadChatCompletion(const Field& body, const ServedModel& model) {
  Generation generation = ReadCommonFields(body);
  Request& request = generation.request;
  ReadChatInput(body, request.input);
  ReadToolChoice(body, generation);
  ReadFormat(body["response_format"], body["response_format"]["json_schema"], generation);
  ReadMaxTokens(body["max_completion_tokens"].Or(body["max_tokens"]).Or(body["n_predict"]),
                generation);
  ReadStop(body["stop"], generation);
  request.n = body["n"].Count().value_or(1);

  const uint32_t likeliest = body["top_logprobs"].Count().value_or(0);
  if (body["logprobs"].Bool() == true) {
    request.logprobs = likeliest;
    generation.names.Add("logprobs", "top_logprobs");
  } else if (likeliest > 0) {
    body["top_logprobs"].Refuse("needs \"logprobs\": true");
  }

  body.Ignore({"web_search_options"});  // A hosted tool.
  body["add_special_tokens"].RequireDefault("false");
  body["echo"].RequireDefault("false");
  body["modalities"].RequireDefault(R"(["text"])");
  body["verbosity"].RequireDefault(R"("medium")");
  generation.writer = std::make_unique<ChatWriter>(body, generation, model);
  return generation;
}

}  // namespace reprise
