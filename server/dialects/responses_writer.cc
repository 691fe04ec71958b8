#include "server/dialects/responses_writer.h"

#include <ctime>
#include <utility>

#include "engine/base/status.h"
#include "server/core/call.h"
#include "server/dialects/block_writer.h"
#include "server/dialects/openai_fields.h"

namespace reprise {
namespace {

JsonText UsageJson(const Finish& finish) {
  return Object({{"input_tokens", finish.prompt_tokens},
                 {"input_tokens_details",
                  Object({{"cached_tokens", finish.cached_tokens}, {"cache_write_tokens", 0}})},
                 {"output_tokens", finish.output_tokens},
                 {"output_tokens_details", Object({{"reasoning_tokens", finish.reasoning_tokens}})},
                 {"total_tokens", finish.prompt_tokens + finish.output_tokens}});
}

// Each block is an output item. Thinking and text have one content part each.
class ResponsesWriter final : public BlockWriter {
 public:
  explicit ResponsesWriter(ResponseOptions options)
      : BlockWriter(options.stream, /*numbers_events=*/true), options_(std::move(options)) {
    CountAsKept(options_.settings.bytes());
  }

 private:
  using Kind = Block::Kind;

  // The members of the response that change at its end.
  struct Outcome {
    std::string status = "in_progress";
    JsonText incomplete_details = nullptr;
    JsonText error = nullptr;
    JsonText usage = nullptr;
  };

  void OnStart() override {
    Emit("response.created", {{"response", ResponseJson({})}});
    Emit("response.in_progress", {{"response", ResponseJson({})}});
  }

  // A text item gets the scores of all tokens since the previous text item, thinking included.
  size_t OnScores(const std::vector<TokenScores>& list) override {
    const size_t bytes_before = scores_.bytes();
    for (const TokenScores& scores : list) {
      const JsonText json = ScoresJson(scores);
      scores_.Add(json);
      unsent_scores_.Add(json);
    }
    return 2 * (scores_.bytes() - bytes_before);
  }

  void OnOpen(const Block& block) override {
    Emit("response.output_item.added",
         {{"output_index", block.index}, {"item", ItemJson(block, "in_progress", Array({}))}});
    if (block.kind == Kind::kCall) return;
    EmitForItem("response.content_part.added", block, {"part", PartJson(block, Array({}))});
  }

  void OnDelta(const Block& block, const std::string& delta) override {
    const JsonText scores = block.kind == Kind::kText ? std::exchange(unsent_scores_, {}).AsArray()
                                                      : JsonText::Omitted();
    EmitForItem(Cat(EventPrefix(block), ".delta"), block, {"delta", delta}, scores);
  }

  void OnClose(const Block& block) override {
    JsonText scores = JsonText::Omitted();
    if (block.kind == Kind::kText) {
      scores = std::exchange(scores_, {}).AsArray();
      unsent_scores_ = {};
    }
    const bool is_call = block.kind == Kind::kCall;
    EmitForItem(Cat(EventPrefix(block), ".done"), block,
                {is_call ? "arguments" : "text", block.text}, scores);
    const JsonText part = PartJson(block, scores);
    if (!is_call) EmitForItem("response.content_part.done", block, {"part", part});
    const JsonText item =
        ItemJson(block, block.is_cut_off ? "incomplete" : "completed", Array({part}));
    Emit("response.output_item.done", {{"output_index", block.index}, {"item", item}});
    if (IsListed(block)) output_.Add(item);
  }

  JsonText OnFinish(const Finish& finish) override {
    Outcome outcome = {.status = "completed", .usage = UsageJson(finish)};
    if (finish.reason == FinishReason::kMaxTokens || finish.reason == FinishReason::kContextFull) {
      outcome.status = "incomplete";
      outcome.incomplete_details = Object({{"reason", "max_output_tokens"}});
    }
    JsonText response = ResponseJson(outcome);
    Emit("response." + outcome.status, {{"response", response}});
    return response;
  }

  // The openai SDK raises on the first event, and Codex on the second.
  void OnError(const absl::Status& status) override {
    const std::string message(status.message());
    const char* code = HttpStatusOf(status) == 400 ? "invalid_prompt" : "server_error";
    Emit(
        "error",
        {{"code", code}, {"message", message}, {"param", nullptr}, {"error", OpenAiError(status)}});
    const JsonText error = Object({{"code", code}, {"message", message}});
    Emit("response.failed", {{"response", ResponseJson({.status = "failed", .error = error})}});
  }

  static const char* EventPrefix(const Block& block) {
    if (block.kind == Kind::kCall) return "response.function_call_arguments";
    return block.kind == Kind::kText ? "response.output_text" : "response.reasoning_text";
  }

  void EmitForItem(std::string_view type, const Block& block, const JsonMember& payload,
                   const JsonText& scores = JsonText::Omitted()) {
    Emit(type, {{"item_id", ItemId(block)},
                {"output_index", block.index},
                {"content_index", OnlyIf(block.kind != Kind::kCall, 0)},
                payload,
                {"logprobs", scores}});
  }

  std::string ItemId(const Block& block) const {
    const char* prefix = block.kind == Kind::kCall   ? "fc_"
                         : block.kind == Kind::kText ? "msg_"
                                                     : "rs_";
    return Cat(prefix, id_, "_", block.index);
  }

  static JsonText PartJson(const Block& block, const JsonText& scores) {
    if (block.kind != Kind::kText)
      return Object({{"type", "reasoning_text"}, {"text", block.text}});
    return Object({{"type", "output_text"},
                   {"text", block.text},
                   {"annotations", Array({})},
                   {"logprobs", scores}});
  }

  JsonText ItemJson(const Block& block, const char* status, const JsonText& parts) const {
    if (block.kind == Kind::kText) {
      return Object({{"type", "message"},
                     {"id", ItemId(block)},
                     {"status", status},
                     {"role", "assistant"},
                     {"content", parts}});
    }
    if (block.kind == Kind::kThinking) {
      return Object({{"type", "reasoning"},
                     {"id", ItemId(block)},
                     {"status", status},
                     {"summary", Array({})},
                     {"content", parts}});
    }
    const auto found = options_.namespaced.find(block.name);
    const NamespacedName name =
        found == options_.namespaced.end() ? NamespacedName{"", block.name} : found->second;
    return Object({{"type", "function_call"},
                   {"id", ItemId(block)},
                   {"status", status},
                   {"call_id", block.call_id},
                   {"namespace", OnlyIf(!name.space.empty(), name.space)},
                   {"name", name.name},
                   {"arguments", block.text}});
  }

  JsonText ResponseJson(const Outcome& outcome) const {
    JsonList members = options_.settings;
    for (const JsonMember& member : std::initializer_list<JsonMember>{
             {"id", "resp_" + id_},
             {"object", "response"},
             {"created_at", created_},
             {"completed_at",
              outcome.status == "completed" ? JsonText(std::time(nullptr)) : nullptr},
             {"status", outcome.status},
             {"incomplete_details", outcome.incomplete_details},
             {"error", outcome.error},
             {"output", output_.AsArray()},
             {"usage", outcome.usage}}) {
      members.Add(member);
    }
    return members.AsObject();
  }

  const ResponseOptions options_;
  const std::string id_ = NewRandomId();
  const std::time_t created_ = std::time(nullptr);
  JsonList output_;  // The items that have closed.
  JsonList scores_;
  JsonList unsent_scores_;  // Those of scores_ that no delta has carried yet.
};

}  // namespace

std::unique_ptr<ResponseWriter> NewResponsesWriter(ResponseOptions options) {
  return std::make_unique<ResponsesWriter>(std::move(options));
}

}  // namespace reprise
