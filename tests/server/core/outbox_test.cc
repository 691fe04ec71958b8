// How the Outbox merges and splits a stream's events into messages of at most 1 MiB.

#include "server/core/outbox.h"

#include "gtest/gtest.h"
#include "server/grpc/messages.h"

namespace reprise {
namespace {

// Pops every message, checks it, and merges it into `whole`. Returns the number of messages.
int PopAll(Outbox& outbox, v1::GenerateResponse& whole) {
  int count = 0;
  while (const std::optional<Event> event = outbox.Pop()) {
    v1::GenerateResponse message = ToMessage(*event);
    if (event->end) *message.mutable_finish() = ToMessage(event->end->value());
    EXPECT_LE(message.ByteSizeLong(), 1 << 20);
    // Parsing refuses text that was cut inside a character.
    EXPECT_TRUE(message.ParseFromString(message.SerializeAsString()));
    EXPECT_FALSE(whole.has_finish());
    EXPECT_TRUE(whole.text().empty() || message.reasoning().empty());
    message.set_text(whole.text() + message.text());
    message.set_reasoning(whole.reasoning() + message.reasoning());
    whole.MergeFrom(message);
    ++count;
  }
  return count;
}

TEST(OutboxTest, MergesIntoMessagesOfAtMostAMebibyte) {
  constexpr uint32_t kTokens = 1000;
  const ScoredToken widest = {.token_id = ~0U, .logprob = -1, .bytes = std::string(200, 'x')};
  Outbox outbox;
  for (uint32_t i = 0; i < kTokens; ++i) {
    outbox.Push({.text = "ab", .token_ids = {i}, .logprobs = {{widest, std::vector(20, widest)}}});
  }
  outbox.Push({.end = Finish{.stop = std::string(kMaxStopBytes, 's')}});
  const size_t counted = outbox.bytes();
  v1::GenerateResponse whole;
  EXPECT_EQ(PopAll(outbox, whole), 5);  // 21,000 scores of 217 bytes are 4.3 MiB.
  EXPECT_GE(counted, whole.ByteSizeLong());
  EXPECT_EQ(outbox.bytes(), 0);
  EXPECT_EQ(whole.text().size(), 2 * kTokens);
  EXPECT_EQ(whole.logprobs_size(), kTokens);
  for (uint32_t i = 0; i < kTokens; ++i) ASSERT_EQ(whole.token_ids(i), i);
  EXPECT_TRUE(whole.has_finish());
}

TEST(OutboxTest, SplitsLongTextBetweenCharacters) {
  std::string text = "a";
  while (text.size() < 3 << 20) text += "語";
  Outbox outbox;
  outbox.Push({.text = text, .reasoning = "b" + text, .end = Finish()});
  v1::GenerateResponse whole;
  PopAll(outbox, whole);
  EXPECT_TRUE(whole.text() == text);
  EXPECT_TRUE(whole.reasoning() == "b" + text);
}

TEST(OutboxTest, KeepsAPromptsScoresInOrderWithinAMebibyte) {
  constexpr uint32_t kTokens = 1000;
  const std::vector top(20, ScoredToken{~0U, -1, std::string(200, 'x')});
  Outbox outbox;
  for (uint32_t i = 0; i < kTokens; ++i) outbox.Push({.prompt_logprobs = {{{i}, top}}});
  const size_t counted = outbox.bytes();
  v1::GenerateResponse whole;
  EXPECT_EQ(PopAll(outbox, whole), 5);  // 20,000 scores of 217 bytes are 4.1 MiB.
  EXPECT_GE(counted, whole.ByteSizeLong());
  for (uint32_t i = 0; i < kTokens; ++i) ASSERT_EQ(whole.prompt_logprobs(i).token_id(), i);
}

TEST(OutboxTest, SplitsBetweenToolCallsAndNeverInsideOne) {
  const std::string arguments(400'000, 'x');
  Event event = {.text = "a", .end = Finish{.reason = FinishReason::kToolCalls}};
  for (const char* id : {"0", "1", "2", "3", "4"}) event.tool_calls.push_back({id, "f", arguments});
  Outbox outbox;
  outbox.Push(event);
  v1::GenerateResponse whole;
  EXPECT_EQ(PopAll(outbox, whole), 3);
  EXPECT_EQ(whole.finish().reason(), v1::FINISH_REASON_TOOL_CALLS);
  ASSERT_EQ(whole.tool_calls_size(), 5);
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(whole.tool_calls(i).id(), std::to_string(i));
    EXPECT_TRUE(whole.tool_calls(i).arguments() == arguments);
  }
}

TEST(OutboxTest, AnErrorComesAloneAfterTheResults) {
  Outbox outbox;
  outbox.Push({.text = "a"});
  outbox.Push({.end = absl::InternalError("")});
  EXPECT_FALSE(outbox.Pop().value().end);
  EXPECT_FALSE(outbox.Pop().value().end.value().ok());
  EXPECT_FALSE(outbox.Pop());
}

}  // namespace
}  // namespace reprise
