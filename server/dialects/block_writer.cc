#include "server/dialects/block_writer.h"

#include <utility>

#include "engine/base/status.h"

namespace reprise {

absl::Status BlockWriter::Begin(std::span<const TokenizedRequest> prompts) {
  prompt_tokens_ = static_cast<int>(prompts.front().prompt.tokens.size());
  return absl::OkStatus();
}

std::string BlockWriter::Add(const Event& event) {
  StartOnce();
  CountAsKept(OnScores(event.logprobs));
  // The rest of an open call comes before the event's text, and new calls after it.
  auto piece = event.call_pieces.begin();
  for (; piece != event.call_pieces.end() && piece->name.empty(); ++piece) AddPiece(*piece);
  AddText(Block::Kind::kThinking, event.reasoning);
  AddText(Block::Kind::kText, event.text);
  for (; piece != event.call_pieces.end(); ++piece) AddPiece(*piece);
  unfinished_calls_ -= static_cast<int>(event.tool_calls.size());
  if (!event.end) return std::exchange(out_, {});

  const Finish& finish = **event.end;
  if (open_) {
    const bool ran_out =
        finish.reason == FinishReason::kMaxTokens || finish.reason == FinishReason::kContextFull;
    open_->is_cut_off = open_->kind == Block::Kind::kCall ? unfinished_calls_ > 0 : ran_out;
  }
  Close();
  JsonText whole = OnFinish(finish);
  return stream_ ? std::exchange(out_, {}) : std::move(whole).text();
}

std::string BlockWriter::Fail(const absl::Status& status) {
  StartOnce();
  OnError(status);
  return std::exchange(out_, {});
}

void BlockWriter::Emit(std::string_view type, std::initializer_list<JsonMember> members) {
  if (!stream_) return;
  JsonList data;
  data.Add({"type", type});
  if (numbers_events_) data.Add({"sequence_number", events_++});
  for (const JsonMember& member : members) data.Add(member);
  out_ += Cat("event: ", type, "\ndata: ", data.AsObject().text(), "\n\n");
}

void BlockWriter::StartOnce() {
  if (!std::exchange(has_started_, true)) OnStart();
}

void BlockWriter::AddText(Block::Kind kind, const std::string& text) {
  if (text.empty()) return;
  if (!open_ || open_->kind != kind) Open({.kind = kind});
  open_->text += text;
  CountAsKept(text.size());
  OnDelta(*open_, text);
}

void BlockWriter::AddPiece(const CallPiece& piece) {
  if (!piece.name.empty()) {
    Open({.kind = Block::Kind::kCall, .call_id = piece.id, .name = piece.name});
    ++unfinished_calls_;
  }
  AddText(Block::Kind::kCall, piece.arguments);
}

void BlockWriter::Open(Block block) {
  Close();
  block.index = blocks_++;
  OnOpen(open_.emplace(std::move(block)));
}

void BlockWriter::Close() {
  if (open_) OnClose(*open_);
  open_.reset();
}

}  // namespace reprise
