#include "engine/chat/tool_calls/call_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "kernels/sampling.h"

namespace reprise {
namespace {

// The most white space before a call that is dropped with it. GrammarBuilder::Space allows no more.
constexpr size_t kMaxSpacesBeforeCall = 80;

}  // namespace

uint64_t ConversationDigest(std::span<const ChatMessage> messages) {
  uint64_t digest = 0;
  const auto add = [&](std::string_view text) {
    for (const unsigned char byte : text) digest = MixBits(digest ^ byte);
    digest = MixBits(digest ^ 0x100);  // Ends the text with a value that no byte has.
  };
  for (const ChatMessage& message : messages) {
    for (const std::string* text : {&message.content, &message.tool_call_id}) add(*text);
    for (const ToolCall& call : message.tool_calls) {
      for (const std::string* text : {&call.id, &call.name, &call.arguments}) add(*text);
    }
  }
  return digest;
}

CallReader::CallReader(const Prompt& prompt, const AnswerRules& rules, uint64_t seed)
    : format_(prompt.tool_format),
      openings_(CallOpenings(*format_, rules.tools)),
      has_schema_(!rules.json_schema.empty()),
      id_source_(prompt.conversation_digest ^ MixBits(seed)) {}

std::optional<ToolCall> CallReader::Add(char byte, std::string& text) {
  if (part_ == Part::kDocument) {
    text += std::exchange(pending_, {}) + byte;
    return std::nullopt;
  }
  if (after_call_ && !absl::ascii_isspace(byte)) {
    after_call_ = false;
    if (format_->separator.starts_with(byte)) {
      pending_.clear();
      return std::nullopt;
    }
  }
  pending_ += byte;
  if (part_ == Part::kText) {
    ReadText(text);
  } else if (part_ == Part::kObject) {
    ReadObject(text);
  }
  if (part_ != Part::kClose || !pending_.ends_with(format_->close)) return std::nullopt;
  part_ = Part::kText;
  pending_.clear();
  after_call_ = true;
  call_.id = absl::StrFormat("call_%016x", MixBits(id_source_ + calls_++));
  return std::move(call_);
}

void CallReader::Finish(AnswerEnd ending, std::string& text) {
  const bool is_markup = IsBlank(pending_) ? calls_ > 0 : ending == AnswerEnd::kCutOff;
  if (!in_call() && !is_markup) text += pending_;
  pending_.clear();
}

void CallReader::ReadText(std::string& text) {
  const std::string_view held = pending_;
  size_t start = 0;  // Where a possible opening starts.
  while (start < held.size() && OpeningThatStartsWith(held.substr(start)) == nullptr) ++start;
  if (has_schema_ && !IsBlank(held.substr(0, start))) {
    part_ = Part::kDocument;
    text += std::exchange(pending_, {});
    return;
  }
  if (start < held.size() && *OpeningThatStartsWith(held.substr(start)) == held.substr(start)) {
    part_ = Part::kObject;
    for (const char byte : held.substr(start)) braces_.ClosesObject(byte);
  }
  size_t kept = start;
  while (kept > 0 && start - kept < kMaxSpacesBeforeCall && absl::ascii_isspace(held[kept - 1]))
    --kept;
  text += held.substr(0, kept);
  pending_.erase(0, kept);
}

void CallReader::ReadObject(std::string& text) {
  if (!braces_.ClosesObject(pending_.back())) return;
  if (std::optional<ToolCall> call = Parse()) {
    part_ = Part::kClose;
    call_ = *std::move(call);
  } else {  // Not a call, but a document for the request's schema that began like a bare one.
    part_ = Part::kDocument;
    text += pending_;
  }
  pending_.clear();
}

bool CallReader::BraceCounter::ClosesObject(char byte) {
  if (std::exchange(escaped_, false)) return false;
  if (byte == '"') in_string_ = !in_string_;
  if (in_string_) {
    escaped_ = byte == '\\';
    return false;
  }
  if (byte == '{') ++depth_;
  return byte == '}' && depth_ > 0 && --depth_ == 0;
}

std::optional<ToolCall> CallReader::Parse() const {
  std::string_view rest = std::string_view(pending_).substr(pending_.find('{'));
  const auto* head = std::ranges::find_if(kCallHeads, [&](auto h) { return rest.starts_with(h); });
  if (head == kCallHeads.end()) return std::nullopt;
  rest.remove_prefix(head->size());
  const std::string_view name = rest.substr(0, rest.find('"'));
  rest.remove_prefix(name.size());

  const size_t begin = rest.find('{');
  if (begin == rest.npos ||
      WithoutWhiteSpace(rest.substr(0, begin)) != Cat(R"(",")", format_->arguments_key, R"(":)")) {
    return std::nullopt;
  }
  BraceCounter braces;
  size_t end = begin;
  while (end < rest.size() && !braces.ClosesObject(rest[end++])) continue;
  if (WithoutWhiteSpace(rest.substr(end)) != "}") return std::nullopt;
  return ToolCall{.name = std::string(name),
                  .arguments = std::string(rest.substr(begin, end - begin))};
}

const std::string* CallReader::OpeningThatStartsWith(std::string_view text) const {
  const auto opening = std::ranges::lower_bound(openings_, text);
  return opening != openings_.end() && opening->starts_with(text) ? &*opening : nullptr;
}

}  // namespace reprise
