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

// The most blanks before a call that count as its markup. GrammarBuilder::Space allows no more.
constexpr size_t kMaxBlanks = 80;

}  // namespace

uint64_t DigestOf(std::span<const ChatMessage> messages) {
  uint64_t digest = 0;
  const auto add = [&](std::string_view text) {
    for (const unsigned char byte : text) digest = MixBits(digest ^ byte);
    digest = MixBits(digest ^ 0x100);  // No byte has this value.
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
      id_source_(prompt.conversation ^ MixBits(seed)) {}

std::optional<ToolCall> CallReader::Add(char byte, std::string& text) {
  if (part_ == Part::kDocument) {
    text += std::exchange(held_, {}) + byte;
    return std::nullopt;
  }
  if (after_call_ && !absl::ascii_isspace(byte)) {
    after_call_ = false;
    if (format_->separator.starts_with(byte)) {
      held_.clear();
      return std::nullopt;
    }
  }
  held_ += byte;
  if (part_ == Part::kText) {
    ReadText(text);
  } else if (part_ == Part::kObject) {
    ReadObject(text);
  }
  if (part_ != Part::kClose || !held_.ends_with(format_->close)) return std::nullopt;
  part_ = Part::kText;
  held_.clear();
  after_call_ = true;
  call_.id = absl::StrFormat("call_%016x", MixBits(id_source_ + calls_++));
  return std::move(call_);
}

void CallReader::Finish(AnswerEnd ending, std::string& text) {
  const bool is_markup = IsBlank(held_) ? calls_ > 0 : ending == AnswerEnd::kCutOff;
  if (!in_call() && !is_markup) text += held_;
  held_.clear();
}

void CallReader::ReadText(std::string& text) {
  const std::string_view held = held_;
  size_t start = 0;  // Of what may be an opening.
  while (start < held.size() && OpeningThatStartsWith(held.substr(start)) == nullptr) ++start;
  if (has_schema_ && !IsBlank(held.substr(0, start))) {
    part_ = Part::kDocument;
    text += std::exchange(held_, {});
    return;
  }
  if (start < held.size() && *OpeningThatStartsWith(held.substr(start)) == held.substr(start)) {
    part_ = Part::kObject;
    for (const char byte : held.substr(start)) braces_.Close(byte);
  }
  size_t kept = start;
  while (kept > 0 && start - kept < kMaxBlanks && absl::ascii_isspace(held[kept - 1])) --kept;
  text += held.substr(0, kept);
  held_.erase(0, kept);
}

void CallReader::ReadObject(std::string& text) {
  if (!braces_.Close(held_.back())) return;
  if (std::optional<ToolCall> call = Parse()) {
    part_ = Part::kClose;
    call_ = *std::move(call);
  } else {  // A document under the request's schema may begin as a bare call does.
    part_ = Part::kDocument;
    text += held_;
  }
  held_.clear();
}

bool CallReader::Braces::Close(char byte) {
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
  std::string_view rest = std::string_view(held_).substr(held_.find('{'));
  const auto* head = std::ranges::find_if(kCallHeads, [&](auto h) { return rest.starts_with(h); });
  if (head == kCallHeads.end()) return std::nullopt;
  rest.remove_prefix(head->size());
  const std::string_view name = rest.substr(0, rest.find('"'));
  rest.remove_prefix(name.size());

  const size_t begin = rest.find('{');
  if (begin == rest.npos ||
      WithoutBlanks(rest.substr(0, begin)) != Cat(R"(",")", format_->arguments_key, R"(":)")) {
    return std::nullopt;
  }
  Braces braces;
  size_t end = begin;
  while (end < rest.size() && !braces.Close(rest[end++])) continue;
  if (WithoutBlanks(rest.substr(end)) != "}") return std::nullopt;
  return ToolCall{.name = std::string(name),
                  .arguments = std::string(rest.substr(begin, end - begin))};
}

const std::string* CallReader::OpeningThatStartsWith(std::string_view text) const {
  const auto opening = std::ranges::lower_bound(openings_, text);
  return opening != openings_.end() && opening->starts_with(text) ? &*opening : nullptr;
}

}  // namespace reprise
