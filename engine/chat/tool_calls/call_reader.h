// Takes the calls of tools out of an answer's text as it comes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/chat/prompt.h"
#include "engine/chat/tool_calls/tool_format.h"

namespace reprise {

enum class AnswerEnd { kWhole, kCutOff };

// Differs for conversations that differ in any text or id, and is the same in every process.
uint64_t DigestOf(std::span<const ChatMessage> messages);

// It reads bytes, so how they were split into tokens does not matter. It only finds a call's parts:
// that they are valid is up to the answer's grammar, in answer_grammar.h.
class CallReader {
 public:
  // `prompt` has a tool_format, which outlives the reader.
  CallReader(const Prompt& prompt, const AnswerRules& rules, uint64_t seed);

  // Appends to `text` what can no longer be markup, and returns the call that `byte` completes.
  std::optional<ToolCall> Add(char byte, std::string& text);
  // Appends what was held back, unless it is a call, or may be the start of one, that was cut off.
  void Finish(AnswerEnd ending, std::string& text);
  // What it holds back, and all that follows, is text, whatever its shape.
  void RuleOutCalls() { part_ = Part::kDocument; }

  bool IsMark(std::string_view token) const {
    return token == format_->open || token == format_->close;
  }
  bool in_call() const { return part_ == Part::kObject || part_ == Part::kClose; }
  // Whether nothing but blanks has followed a call.
  bool after_call() const { return after_call_; }
  int calls() const { return calls_; }

 private:
  enum class Part { kText, kObject, kClose, kDocument };

  // Follows the braces of JSON text, but for those in strings.
  class Braces {
   public:
    // Whether `byte` closes the outermost object.
    bool Close(char byte);

   private:
    int depth_ = 0;
    bool in_string_ = false;
    bool escaped_ = false;
  };

  // These two take in the last byte of held_.
  void ReadText(std::string& text);
  void ReadObject(std::string& text);
  // From held_, which ends with a whole object.
  std::optional<ToolCall> Parse() const;
  // The opening that starts with `text`, or null.
  const std::string* OpeningThatStartsWith(std::string_view text) const;

  const ToolFormat* format_;
  std::vector<std::string> openings_;
  // Then the answer is either calls or a document, inside which nothing is markup.
  bool has_schema_;
  uint64_t id_source_;
  int calls_ = 0;

  Part part_ = Part::kText;
  std::string held_;  // Blanks, and then the start of an opening, or a call so far.
  bool after_call_ = false;
  ToolCall call_;  // While its closing mark is awaited.
  Braces braces_;
};

}  // namespace reprise
