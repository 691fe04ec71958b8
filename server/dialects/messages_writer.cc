#include "server/dialects/messages_writer.h"

#include <array>
#include <utility>

#include "server/core/call.h"
#include "server/dialects/block_writer.h"

namespace reprise {
namespace {

// Clients send a thinking block back only if it has a signature. This server checks none.
constexpr char kSignature[] = "unsigned";

const char* StopReasonOf(const Finish& finish) {
  // In the order of FinishReason.
  constexpr std::array kNames = {"end_turn", "stop_sequence", "max_tokens",
                                 "model_context_window_exceeded", "tool_use"};
  return finish.stop_token_id ? "end_turn" : kNames.at(static_cast<size_t>(finish.reason));
}

// Here input_tokens leaves out those that were cached.
JsonText UsageJson(const Finish& finish) {
  return Object({{"input_tokens", finish.prompt_tokens - finish.cached_tokens},
                 {"cache_read_input_tokens", finish.cached_tokens},
                 {"cache_creation_input_tokens", 0},
                 {"output_tokens", finish.output_tokens},
                 {"output_tokens_details", Object({{"thinking_tokens", finish.reasoning_tokens}})},
                 {"cache_creation", nullptr},
                 {"inference_geo", nullptr},
                 {"server_tool_use", nullptr},
                 {"service_tier", nullptr}});
}

class MessagesWriter final : public BlockWriter {
 public:
  MessagesWriter(bool stream, std::string model, bool shows_thinking)
      : BlockWriter(stream, /*numbers_events=*/false),
        model_(std::move(model)),
        shows_thinking_(shows_thinking) {}

 private:
  using Kind = Block::Kind;

  // How much of the prompt was cached is known only at the end, where message_delta corrects it.
  void OnStart() override {
    Emit("message_start", {{"message", MessageJson({.prompt_tokens = prompt_tokens()}, nullptr)}});
  }

  void OnOpen(const Block& block) override {
    Emit("content_block_start", {{"index", block.index}, {"content_block", BlockJson(block, "")}});
  }

  void OnDelta(const Block& block, const std::string& delta) override {
    if (block.kind == Kind::kText) EmitDelta(block, "text_delta", "text", delta);
    if (block.kind == Kind::kCall) EmitDelta(block, "input_json_delta", "partial_json", delta);
    if (block.kind == Kind::kThinking && shows_thinking_)
      EmitDelta(block, "thinking_delta", "thinking", delta);
  }

  void OnClose(const Block& block) override {
    if (block.kind == Kind::kThinking) EmitDelta(block, "signature_delta", "signature", kSignature);
    Emit("content_block_stop", {{"index", block.index}});
    if (IsListed(block)) content_.Add(BlockJson(block, kSignature));
  }

  JsonText OnFinish(const Finish& finish) override {
    Emit("message_delta", {{"delta", Object({{"stop_reason", StopReasonOf(finish)},
                                             {"stop_sequence", finish.stop},
                                             {"stop_details", nullptr},
                                             {"container", nullptr}})},
                           {"usage", UsageJson(finish)}});
    Emit("message_stop", {});
    return MessageJson(finish, StopReasonOf(finish));
  }

  void OnError(const absl::Status& status) override {
    Emit("error", {{"error", AnthropicError(status)}});
  }

  void EmitDelta(const Block& block, const char* type, const char* name, std::string_view text) {
    Emit("content_block_delta",
         {{"index", block.index}, {"delta", Object({{"type", type}, {name, text}})}});
  }

  JsonText BlockJson(const Block& block, const char* signature) const {
    if (block.kind == Kind::kText)
      return Object({{"type", "text"}, {"text", block.text}, {"citations", nullptr}});
    if (block.kind == Kind::kThinking) {
      return Object({{"type", "thinking"},
                     {"thinking", shows_thinking_ ? block.text : ""},
                     {"signature", signature}});
    }
    return Object({{"type", "tool_use"},
                   {"id", block.call_id},
                   {"name", block.name},
                   {"input", JsonText::Verbatim(block.text.empty() ? "{}" : block.text)},
                   {"caller", Object({{"type", "direct"}})}});
  }

  JsonText MessageJson(const Finish& finish, const JsonText& stop_reason) const {
    return Object({{"id", id_},
                   {"type", "message"},
                   {"role", "assistant"},
                   {"model", model_},
                   {"content", content_.AsArray()},
                   {"stop_reason", stop_reason},
                   {"stop_sequence", finish.stop},
                   {"stop_details", nullptr},
                   {"container", nullptr},
                   {"usage", UsageJson(finish)}});
  }

  const std::string id_ = "msg_" + NewRandomId();
  const std::string model_;
  const bool shows_thinking_;
  JsonList content_;  // The blocks that have closed.
};

}  // namespace

std::unique_ptr<ResponseWriter> NewMessagesWriter(bool stream, std::string model,
                                                  bool shows_thinking) {
  return std::make_unique<MessagesWriter>(stream, std::move(model), shows_thinking);
}

}  // namespace reprise
