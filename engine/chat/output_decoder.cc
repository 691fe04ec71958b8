#include "engine/chat/output_decoder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"

namespace reprise {

OutputDecoder::OutputDecoder(const Vocabulary& vocabulary, const Prompt& prompt,
                             std::vector<std::string> stop, const AnswerRules& rules, uint64_t seed)
    : vocabulary_(&vocabulary),
      marks_(vocabulary.thinking_marks()),
      part_(Part::kText),
      strips_space_(prompt.strips_first_space),
      stop_strings_(std::move(stop)) {
  if (prompt.thinking == ThinkingBlock::kMayOpen) part_ = Part::kUndecided;
  if (prompt.thinking == ThinkingBlock::kOpen) part_ = Part::kReasoning;
  if (prompt.tool_format != nullptr && rules.tool_choice != ToolChoice::kNone) {
    calls_.emplace(prompt, rules, seed);
    const ToolFormat& format = *prompt.tool_format;
    for (const std::string_view cue : kCallCues) call_openings_.push_back(Cat(format.open, cue));
    call_mark_is_spelled_ = !format.open_is_token || !vocabulary.has_thinking_tokens();
  }
}

void OutputDecoder::Add(int32_t token, DecodedText& out) {
  ++tokens_;
  if (part_ == Part::kReasoning) reasoning_tokens_ = tokens_;
  std::string_view bytes = token < vocabulary_->size() ? vocabulary_->bytes(token) : "";
  if (bytes.empty()) return AddHidden(bytes, out);
  if (awaits_closing_mark_ && bytes == marks_.close && calls_->after_call()) {
    awaits_closing_mark_ = false;
    return;
  }
  const bool is_mark = (part_ == Part::kUndecided && bytes == marks_.open) ||
                       (part_ == Part::kReasoning && bytes == marks_.close);
  const bool is_call_mark = calls_ && calls_->IsMark(bytes);
  if (vocabulary_->is_special(token) && !is_mark && !is_call_mark) return AddHidden(bytes, out);
  if (std::exchange(strips_space_, false) && bytes.front() == ' ') bytes.remove_prefix(1);
  // A model that has tokens for the marks is only quoting one when it spells it out.
  Route(utf8_.Add(bytes),
        {.thinking_mark = is_mark || !vocabulary_->has_thinking_tokens(),
         .call_mark = is_call_mark || call_mark_is_spelled_},
        out);
}

void OutputDecoder::AddHidden(std::string_view name, DecodedText& out) {
  if (part_ == Part::kReasoning) {
    // This token is no cue, so a call's mark before it was only mentioned.
    if (!call_mark_is_spelled_ && mark_bytes_ > 0) ReleaseHeld(out);
    return;
  }
  if (name.empty() || !stop_strings_.AnyHolds(name) || (calls_ && calls_->in_call())) return;
  part_ = Part::kText;
  ReleaseText(AnswerEnd::kWhole, out);
  stop_strings_.AddSpecial(name, out.text);
}

void OutputDecoder::Finish(DecodedText& out, AnswerEnd ending) {
  ReleaseText(ending, out);
  stop_strings_.Flush(out.text);
}

void OutputDecoder::ReleaseText(AnswerEnd ending, DecodedText& out) {
  ReleaseHeld(out);
  Route(utf8_.Finish(), {}, out);
  std::string text;
  if (calls_) calls_->Finish(ending, text);
  stop_strings_.Add(text, out.text);
}

void OutputDecoder::Route(std::string_view characters, MayBe may_be, DecodedText& out) {
  while (!characters.empty() && part_ != Part::kText) {
    const char byte = characters.front();
    bool consumed = true;
    if (part_ == Part::kUndecided) {
      consumed = ReadUndecided(byte, may_be, out);
    } else if (part_ == Part::kReasoning) {
      ReadReasoning(byte, may_be, out);
    } else if (byte != '\n') {
      part_ = Part::kText;
      consumed = false;
    }
    if (consumed) characters.remove_prefix(1);
  }
  AddAnswer(characters, out);
}

void OutputDecoder::AddAnswer(std::string_view characters, DecodedText& out) {
  if (!calls_) return stop_strings_.Add(characters, out.text);
  for (const char byte : characters) {
    std::string text;
    std::optional<ToolCall> call = calls_->Add(byte, text);
    stop_strings_.Add(text, out.text);
    if (calls_->in_call()) stop_strings_.Flush(out.text);  // The text before it may end the answer.
    if (matched_stop()) return;
    if (call) out.tool_calls.push_back(*std::move(call));
  }
}

bool OutputDecoder::ReadUndecided(char byte, MayBe may_be, DecodedText& out) {
  if (may_be.thinking_mark && byte == marks_.open[mark_bytes_]) {
    ++mark_bytes_;
  } else if (mark_bytes_ > 0 || !absl::ascii_isspace(byte)) {
    part_ = Part::kText;
    ReleaseHeld(out);
    return false;
  }
  held_ += byte;
  if (mark_bytes_ == marks_.open.size()) {
    part_ = Part::kReasoning;
    reasoning_tokens_ = tokens_;
    held_.clear();
    mark_bytes_ = 0;
  }
  return true;
}

void OutputDecoder::ReadReasoning(char byte, MayBe may_be, DecodedText& out) {
  std::string start = held_.substr(held_.size() - mark_bytes_) + byte;
  held_.resize(held_.size() - mark_bytes_);
  // What can no longer begin a mark is reasoning.
  while (!start.empty() && !MayEndReasoning(start, may_be)) {
    if (start.front() != '\n' || reasoning_began_) held_ += start.front();
    if (start.front() != '\n') ReleaseHeld(out);
    start.erase(0, 1);
  }
  if (start.size() == 1) tokens_before_mark_ = tokens_ - 1;
  const bool is_call = std::ranges::find(call_openings_, start) != call_openings_.end();
  if (!is_call && start != marks_.close) {
    held_ += start;
    mark_bytes_ = start.size();
    return;
  }
  held_.clear();
  mark_bytes_ = 0;
  part_ = is_call ? Part::kText : Part::kAfterReasoning;
  if (!is_call) return;
  reasoning_tokens_ = tokens_before_mark_;
  awaits_closing_mark_ = true;
  AddAnswer(start, out);
}

bool OutputDecoder::MayEndReasoning(std::string_view start, MayBe may_be) const {
  if (may_be.thinking_mark && marks_.close.starts_with(start)) return true;
  return (may_be.call_mark || start.size() > 1) &&
         std::ranges::any_of(call_openings_, [&](const std::string& opening) {
           return opening.starts_with(start);
         });
}

void OutputDecoder::ReleaseHeld(DecodedText& out) {
  if (part_ == Part::kReasoning) {
    out.reasoning += held_;
    reasoning_began_ = true;
  } else {
    AddAnswer(held_, out);
  }
  held_.clear();
  mark_bytes_ = 0;
}

}  // namespace reprise
