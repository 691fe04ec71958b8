#include "server/core/outbox.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "engine/chat/tool_calls/tool_checks.h"

namespace reprise {
namespace {

// The most bytes of results in one message. The rest is room for a Finish, whose only long field is
// the stop string.
constexpr size_t kMaxResultBytes = kMaxResponseBytes - kMaxStopBytes - 1024;
constexpr size_t kTextPieceBytes = kMaxResultBytes / 4;

// Upper bounds on the encoded size, tags and lengths included.
constexpr size_t kTokenIdBytes = 5;
constexpr size_t kScoreBytes = 20;
constexpr size_t kToolCallBytes = 20;
static_assert(kMaxArgumentBytes + kMaxUncheckedBytes + kMaxToolNameBytes + 1024 <= kMaxResultBytes,
              "a call fits a message");

size_t EncodedBytes(const std::vector<TokenScores>& list) {
  size_t bytes = 0;
  for (const TokenScores& scores : list) {
    bytes += kScoreBytes + scores.chosen.bytes.size();
    for (const ScoredToken& likely : scores.top) bytes += kScoreBytes + likely.bytes.size();
  }
  return bytes;
}

size_t EncodedBytes(const Event& event) {
  size_t bytes = event.text.size() + event.reasoning.size() +
                 kTokenIdBytes * event.token_ids.size() + EncodedBytes(event.logprobs) +
                 EncodedBytes(event.prompt_logprobs) + sizeof(float) * event.embedding.size();
  for (const CallPiece& piece : event.call_pieces) {
    bytes += piece.id.size() + piece.name.size() + piece.arguments.size();
  }
  for (const ToolCall& call : event.tool_calls) {
    bytes += kToolCallBytes + call.id.size() + call.name.size() + call.arguments.size();
    for (const std::string& path : call.unchecked) bytes += kUncheckedPathOverhead + path.size();
  }
  return bytes;
}

// Removes about kTextPieceBytes bytes of whole characters from the front of `text`.
std::string TakePiece(std::string& text) {
  size_t size = kTextPieceBytes;
  while ((text[size] & 0xC0) == 0x80) ++size;
  std::string piece = text.substr(0, size);
  text.erase(0, size);
  return piece;
}

bool IsError(const Event& event) { return event.end && !event.end->ok(); }

}  // namespace

void Outbox::Push(Event event) {
  const int index = event.index;
  // One event can exceed a message, because text that the decoder delayed arrives all at once.
  while (event.reasoning.size() > kTextPieceBytes) {
    Append({.index = index, .reasoning = TakePiece(event.reasoning)});
  }
  while (event.text.size() > kTextPieceBytes) {
    Append({.index = index,
            .text = TakePiece(event.text),
            .reasoning = std::exchange(event.reasoning, {})});
  }
  if (event.tool_calls.empty()) return Append(std::move(event));
  // Several long tool calls can also arrive at once. Each is appended whole, as an event of its
  // own.
  std::vector<ToolCall> calls = std::exchange(event.tool_calls, {});
  Event last = {.index = index,
                .end = std::exchange(event.end, std::nullopt),
                .more_answers = event.more_answers};
  Append(std::move(event));
  for (ToolCall& call : calls) Append({.index = index, .tool_calls = {std::move(call)}});
  if (last.end) Append(std::move(last));
}

Outbox::Merged* Outbox::MergeTarget(const Event& event, size_t bytes) {
  const auto newest = newest_.find(event.index);
  if (newest == newest_.end() || IsError(event)) return nullptr;
  Merged& target = *newest->second;
  if (target.bytes + bytes > kMaxResultBytes) return nullptr;
  if (event.is_final() && &target != &merged_.back()) return nullptr;
  // An event's text comes before the calls that begin in it, so text cannot join earlier calls.
  const bool has_text = !event.text.empty() || !event.reasoning.empty();
  return has_text && !target.event.call_pieces.empty() ? nullptr : &target;
}

void Outbox::Append(Event event) {
  const size_t bytes = EncodedBytes(event);
  bytes_ += bytes;
  Merged* const target = MergeTarget(event, bytes);
  if (target == nullptr) {
    const int index = event.index;
    newest_[index] = &merged_.emplace_back(Merged{std::move(event), bytes});
    return;
  }
  Event& merged = target->event;
  merged.text += event.text;
  merged.reasoning += event.reasoning;
  std::ranges::copy(event.token_ids, std::back_inserter(merged.token_ids));
  std::ranges::move(event.logprobs, std::back_inserter(merged.logprobs));
  std::ranges::move(event.prompt_logprobs, std::back_inserter(merged.prompt_logprobs));
  for (CallPiece& piece : event.call_pieces) {
    if (piece.name.empty() && !merged.call_pieces.empty()) {
      merged.call_pieces.back().arguments += piece.arguments;
    } else {
      merged.call_pieces.push_back(std::move(piece));
    }
  }
  std::ranges::move(event.tool_calls, std::back_inserter(merged.tool_calls));
  merged.embedding = std::move(event.embedding);
  merged.end = std::move(event.end);
  merged.more_answers = event.more_answers;
  target->bytes += bytes;
}

std::optional<Event> Outbox::Pop() {
  if (merged_.empty()) return std::nullopt;
  Merged& oldest = merged_.front();
  if (newest_.at(oldest.event.index) == &oldest) newest_.erase(oldest.event.index);
  Event event = std::move(oldest.event);
  bytes_ -= oldest.bytes;
  merged_.pop_front();
  return event;
}

}  // namespace reprise
