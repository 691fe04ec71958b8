// Anthropic's messages and OpenAI's responses both show an answer as a list of blocks, each of
// which is thinking, text or one tool call. This cuts the engine's events into such blocks.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "server/dialects/generation.h"

namespace reprise {

class BlockWriter : public ResponseWriter {
 public:
  absl::Status Begin(std::span<const TokenizedRequest> prompts) final;
  std::string Add(const Event& event) final;
  std::string Fail(const absl::Status& status) final;

 protected:
  struct Block {
    enum class Kind { kThinking, kText, kCall };

    Kind kind;
    int index = 0;
    std::string text;  // For a call, its arguments.
    std::string call_id;
    std::string name;
    bool is_cut_off = false;  // The end of the answer came in the middle of this block.
  };

  // With `numbers_events`, each server-sent event has a sequence_number.
  BlockWriter(bool stream, bool numbers_events)
      : stream_(stream), numbers_events_(numbers_events) {}

  // Called in this order, with the three in the middle repeated for each block.
  virtual void OnStart() = 0;
  virtual void OnOpen(const Block& block) = 0;
  virtual void OnDelta(const Block& block, const std::string& delta) = 0;
  virtual void OnClose(const Block& block) = 0;
  // Returns the whole response, which is sent only if there is no stream.
  virtual JsonText OnFinish(const Finish& finish) = 0;
  // Called before the blocks get an event's text. It returns how many bytes it keeps.
  virtual size_t OnScores(const std::vector<TokenScores>& /*scores*/) { return 0; }
  virtual void OnError(const absl::Status& status) = 0;

  // Writes a server-sent event, if there is a stream. Its data has `type`, and then `members`.
  void Emit(std::string_view type, std::initializer_list<JsonMember> members);

  // Whether a block belongs in the list of the response's blocks. A call that was cut off has no
  // valid arguments, so it is left out unless a stream has already shown it.
  bool IsListed(const Block& block) const {
    return stream_ || !(block.kind == Block::Kind::kCall && block.is_cut_off);
  }
  int prompt_tokens() const { return prompt_tokens_; }

 private:
  void StartOnce();
  void AddText(Block::Kind kind, const std::string& text);
  void AddPiece(const CallPiece& piece);
  void Open(Block block);
  void Close();

  const bool stream_;
  const bool numbers_events_;
  int prompt_tokens_ = 0;
  bool has_started_ = false;
  std::optional<Block> open_;
  int blocks_ = 0;
  int unfinished_calls_ = 0;
  int events_ = 0;
  std::string out_;  // What Emit has written since Add last returned.
};

}  // namespace reprise
