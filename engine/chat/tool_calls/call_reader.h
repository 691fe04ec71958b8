// Separates the tool calls in a streamed answer from its text.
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

// Whether the model ended the answer itself, or a limit or a stop condition cut it off.
enum class AnswerEnd { kWhole, kCutOff };

// A hash of the messages' contents, calls and ids, which is the same in every process.
uint64_t ConversationDigest(std::span<const ChatMessage> messages);

// Reads bytes, so the way that they were split into tokens does not matter. It only locates the
// parts of a call. The answer's grammar (answer_grammar.h) ensures that they are valid.
class CallReader {
 public:
  // `prompt.tool_format` must be set, and must outlive the reader.
  CallReader(const Prompt& prompt, const AnswerRules& rules, uint64_t seed);

  // Appends to `text` what can no longer be part of a call. Returns the call that `byte` completes,
  // if any.
  std::optional<ToolCall> Add(char byte, std::string& text);
  // Appends what was held back, except an unfinished call, white space after a call, and, if the
  // answer was cut off, what may have been the start of a call.
  void Finish(AnswerEnd ending, std::string& text);
  // Treats the held-back bytes and all later ones as text, even if they look like a call.
  void RuleOutCalls() { part_ = Part::kDocument; }

  bool IsMark(std::string_view token) const {
    return token == format_->open || token == format_->close;
  }
  bool in_call() const { return part_ == Part::kObject || part_ == Part::kClose; }
  // Whether a call has ended, and only white space has followed it.
  bool after_call() const { return after_call_; }
  int calls() const { return calls_; }

 private:
  // What is being read: text, a call's JSON object, a call's closing mark, or a JSON document for
  // the request's schema.
  enum class Part { kText, kObject, kClose, kDocument };

  // Tracks the nesting of braces in JSON text, ignoring those inside strings.
  class BraceCounter {
   public:
    // Consumes `byte`, and returns whether it closes the outermost object.
    bool ClosesObject(char byte);

   private:
    int depth_ = 0;
    bool in_string_ = false;
    bool escaped_ = false;
  };

  // ReadText and ReadObject process the last byte of pending_.
  void ReadText(std::string& text);
  void ReadObject(std::string& text);
  // Parses pending_, which ends with a whole JSON object. Returns nothing if that is not a call.
  std::optional<ToolCall> Parse() const;
  // The opening that starts with `text`, or null.
  const std::string* OpeningThatStartsWith(std::string_view text) const;

  const ToolFormat* format_;
  std::vector<std::string> openings_;
  // With a json_schema, the answer is either calls or one document, which is never searched for
  // calls.
  bool has_schema_;
  uint64_t id_source_;
  int calls_ = 0;

  Part part_ = Part::kText;
  std::string pending_;  // White space, then the start of an opening or the call read so far.
  bool after_call_ = false;
  ToolCall call_;  // A parsed call whose closing mark has not come yet.
  BraceCounter braces_;
};

}  // namespace reprise
