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
                 EncodedBytes(event.prompt_logprobs);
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
  // One event can exceed a message, because text that the decoder delayed arrives all at once.
  while (event.reasoning.size() > kTextPieceBytes)
    Append({.reasoning = TakePiece(event.reasoning)});
  while (event.text.size() > kTextPieceBytes) {
    Append({.text = TakePiece(event.text), .reasoning = std::exchange(event.reasoning, {})});
  }
  if (event.tool_calls.empty()) return Append(std::move(event));
  // Several long tool calls can also arrive at once. Each is appended whole, as an event of its
  // own.
  std::vector<ToolCall> calls = std::exchange(event.tool_calls, {});
  Event last = {.end = std::exchange(event.end, std::nullopt)};
  Append(std::move(event));
  for (ToolCall& call : calls) Append({.tool_calls = {std::move(call)}});
  if (last.end) Append(std::move(last));
}

void Outbox::Append(Event event) {
  const size_t bytes = EncodedBytes(event);
  bytes_ += bytes;
  if (merged_.empty() || IsError(event) || merged_.back().bytes + bytes > kMaxResultBytes) {
    merged_.push_back({std::move(event), bytes});
    return;
  }
  Event& last = merged_.back().event;
  last.text += event.text;
  last.reasoning += event.reasoning;
  std::ranges::copy(event.token_ids, std::back_inserter(last.token_ids));
  std::ranges::move(event.logprobs, std::back_inserter(last.logprobs));
  std::ranges::move(event.prompt_logprobs, std::back_inserter(last.prompt_logprobs));
  std::ranges::move(event.tool_calls, std::back_inserter(last.tool_calls));
  last.end = std::move(event.end);
  merged_.back().bytes += bytes;
}

std::optional<Event> Outbox::Pop() {
  if (merged_.empty()) return std::nullopt;
  Event event = std::move(merged_.front().event);
  bytes_ -= merged_.front().bytes;
  merged_.pop_front();
  return event;
}

}  // namespace reprise
