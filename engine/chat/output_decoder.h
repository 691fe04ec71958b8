// Turns one answer's tokens, as they come, into reasoning, text and calls that are ready to send.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/utf8.h"
#include "engine/chat/prompt.h"
#include "engine/chat/stop_strings.h"
#include "engine/chat/tool_calls/call_reader.h"
#include "engine/tokenizer/vocabulary.h"

namespace reprise {

// Each string is valid UTF-8 by itself.
struct DecodedText {
  std::string reasoning;
  std::string text;
  std::vector<ToolCall> tool_calls;
};

// Special tokens give no text, though a stop string may hold one. The thinking block's marks and
// the newlines that set them off belong to neither part. Nor do calls of tools and the blanks
// around them. A call that begins in the thinking block ends the block.
class OutputDecoder {
 public:
  // The arguments are those of TextCodec::NewDecoder.
  OutputDecoder(const Vocabulary& vocabulary, const Prompt& prompt, std::vector<std::string> stop,
                const AnswerRules& rules = {}, uint64_t seed = 0);

  // Appends to `out` what `token` makes certain. Half a character, or text that may be the start
  // of a stop string or of a call, is held back. Call it no more once matched_stop() is set.
  void Add(int32_t token, DecodedText& out);

  // Appends what was held back. Call it once, when the answer ends for any reason. It may set
  // matched_stop(): one stop string inside the start of a longer one waits for the outcome.
  // Only an EOS token makes an answer whole.
  void Finish(DecodedText& out, AnswerEnd ending = AnswerEnd::kWhole);

  // The answer is a document under the request's schema, even if it has the shape of a call.
  void RuleOutCalls() {
    if (calls_) calls_->RuleOutCalls();
  }

  // The stop string that ended the text, if one has.
  const std::optional<std::string>& matched_stop() const { return stop_strings_.matched(); }
  // How many of the tokens added were in the thinking block, its marks included.
  int32_t reasoning_tokens() const { return reasoning_tokens_; }
  // Whether any call has been given out.
  bool called_tools() const { return calls_ && calls_->calls() > 0; }

 private:
  enum class Part { kUndecided, kReasoning, kAfterReasoning, kText };

  // Which marks may begin in a token's characters.
  struct MayBe {
    bool thinking_mark = false;
    bool call_mark = false;
  };

  // For a token that gives no text. `name` may be empty.
  void AddHidden(std::string_view name, DecodedText& out);
  void Route(std::string_view characters, MayBe may_be, DecodedText& out);
  // Returns false to have `byte` read again, as text.
  bool ReadUndecided(char byte, MayBe may_be, DecodedText& out);
  void ReadReasoning(char byte, MayBe may_be, DecodedText& out);
  // Whether `start` begins the closing mark or one of call_openings_.
  bool MayEndReasoning(std::string_view start, MayBe may_be) const;
  // What was held back is no mark after all.
  void ReleaseHeld(DecodedText& out);
  // Gives the stop strings all that the steps before them hold back.
  void ReleaseText(AnswerEnd ending, DecodedText& out);
  // For what is not reasoning.
  void AddAnswer(std::string_view characters, DecodedText& out);

  const Vocabulary* vocabulary_;
  ThinkingMarks marks_;
  Part part_;
  bool strips_space_;  // Until the first byte has come.
  Utf8Stream utf8_;
  std::optional<CallReader> calls_;         // If the model may call tools.
  std::vector<std::string> call_openings_;  // How a call begins in the thinking block.
  bool call_mark_is_spelled_ = true;        // There. If not, only the mark's token counts.
  bool awaits_closing_mark_ = false;        // A call ended the block, and the mark may yet follow.
  StopStrings stop_strings_;
  std::string held_;       // White space, and then what may be the start of a mark.
  size_t mark_bytes_ = 0;  // The length of that start.
  bool reasoning_began_ = false;
  int32_t tokens_ = 0;
  int32_t tokens_before_mark_ = 0;  // While mark_bytes_ is not 0.
  int32_t reasoning_tokens_ = 0;
};

}  // namespace reprise
