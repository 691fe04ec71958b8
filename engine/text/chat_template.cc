#include "engine/text/chat_template.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/text/jinja/evaluator.h"
#include "engine/text/jinja/parser.h"
#include "engine/text/utf8.h"
#include "engine/text/vocabulary.h"

namespace reprise {
namespace {

using jinja::Value;

// A known role is the API's word and not the user's, and some templates build a token's name
// from it, such as <|user|>.
Origin OriginOfRole(std::string_view role) {
  const bool known = role == "system" || role == "user" || role == "assistant" || role == "tool";
  return known ? Origin::kTrusted : Origin::kRequest;
}

absl::StatusOr<Value> ToValue(std::span<const ChatMessage> messages) {
  jinja::List list;
  size_t weight = 0;
  for (const auto& [role, content, reasoning] : messages) {
    if (!IsUtf8(role) || !IsUtf8(content) || !IsUtf8(reasoning)) {
      return InvalidArgument("messages[", list.size(), "] is not valid UTF-8");
    }
    list.emplace_back(
        jinja::Dict{{Value("role"), Value(MarkedText(role, OriginOfRole(role)))},
                    {Value("content"), Value(MarkedText(content, Origin::kRequest))},
                    {Value("reasoning_content"), Value(MarkedText(reasoning, Origin::kRequest))}});
    weight += list.back().weight();
    if (weight > jinja::kMaxWeight) return WithContext(jinja::TooLarge(), "messages");
  }
  return Value(std::move(list));
}

}  // namespace

absl::StatusOr<std::unique_ptr<const ChatTemplate>> ChatTemplate::Parse(
    std::string_view source, const std::map<std::string, std::string>& token_names) {
  absl::StatusOr<jinja::Body> body = jinja::Parse(source);
  if (body.ok() && body->empty()) body = jinja::TemplateError("it is empty");
  if (!body.ok()) {
    return absl::FailedPreconditionError(Cat("the model's chat template cannot be used: ",
                                             body.status().message(), "; send a raw prompt"));
  }
  std::unique_ptr<ChatTemplate> result(new ChatTemplate);
  result->body_ = *std::move(body);
  result->variables_ = {{"add_generation_prompt", Value(true)},
                        {"documents", Value(jinja::None())},
                        {"tools", Value(jinja::None())}};
  for (const auto& [role, name] : token_names) result->variables_[role] = Value(name);
  result->mentions_thinking_ = source.find(kOpenThinking) != std::string_view::npos ||
                               source.find(kCloseThinking) != std::string_view::npos;
  return result;
}

absl::StatusOr<MarkedText> ChatTemplate::Render(std::span<const ChatMessage> messages,
                                                std::optional<bool> thinking) const {
  jinja::Variables variables = variables_;
  ASSIGN_OR_RETURN(variables["messages"], ToValue(messages));
  if (thinking) variables["enable_thinking"] = Value(*thinking);
  absl::StatusOr<MarkedText> text = jinja::Render(body_, std::move(variables));
  if (!text.ok()) return WithContext(text.status(), "the model's chat template");
  return text;
}

}  // namespace reprise
