// What is hard to reach through the binary.

#include <google/protobuf/text_format.h>

#include "server/access/api_keys.h"
#include "server/base/address.h"
#include "server/cli/allowed_cpus.h"
#include "server/core/outbox.h"
#include "server/grpc/messages.h"
#include "tests/server/tiny_model.h"

namespace reprise {
namespace {

// Empties the outbox into one message, checking each on the way, and counts them.
int Drain(Outbox& outbox, v1::GenerateResponse& whole) {
  int count = 0;
  while (const std::optional<Event> event = outbox.Pop()) {
    v1::GenerateResponse message = ToMessage(*event);
    if (event->end) *message.mutable_finish() = ToMessage(event->end->value(), "fingerprint");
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
  EXPECT_EQ(Drain(outbox, whole), 5);  // 21,000 scores of 217 bytes are 4.3 MiB.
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
  Drain(outbox, whole);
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
  EXPECT_EQ(Drain(outbox, whole), 5);  // 20,000 scores of 217 bytes are 4.1 MiB.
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
  EXPECT_EQ(Drain(outbox, whole), 3);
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

TEST(MessagesTest, ARequestComesBackWithEveryField) {
  v1::GenerateRequest message;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(R"(
      prompt: "p" prompt_token_ids: 1 max_tokens: 0 stop: "s" stop_token_ids: 2 ignore_eos: true
      messages { role: "r" content: "c" reasoning: "t" tool_call_id: "i"
                 tool_calls { id: "j" name: "n" arguments: "a" } }
      temperature: 1 top_k: 2 top_p: 3 min_p: 4 repetition_penalty: 5 presence_penalty: 6
      frequency_penalty: 7 seed: 8 logit_bias { key: 9 value: 10 } logprobs: 11 thinking: false
      prompt_logprobs { start: 12 top: 13 } cache_salt: "salt" json_schema: "schema"
      tools { name: "f" description: "d" parameters: "x" }
      tool_choice: TOOL_CHOICE_NONE tool_name: "g")",
                                                            &message));
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  v1::GenerateRequest::GetReflection()->ListFields(message, &fields);
  // The service, and not the engine, reads `model`.
  EXPECT_EQ(std::ssize(fields) + 1, v1::GenerateRequest::descriptor()->field_count());
  EXPECT_EQ(ToMessage(FromMessage(message)).DebugString(), message.DebugString());
}

TEST(KeyFileTest, ReadsKeysAsPeopleSaveThem) {
  for (const char* text : {"one\ntwo=\n", "one\ntwo=", "\xEF\xBB\xBFone\r\ntwo=\r\n", "one\rtwo=\r",
                           "\n  one \t\n\n# Ann's\ntwo=\n\n"}) {
    EXPECT_EQ(ParseKeys(text).value_or(Arguments()), (Arguments{"one", "two="})) << text;
  }
}

TEST(KeyFileTest, NamesTheLineAndNeverQuotesIt) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no key"},
      {"\xEF\xBB\xBF \r\n# secret\n", "no key"},
      {"one\nsecret # Ann's\n", "line 2"},
      {"secret\xC2\xA0\n", "line 1"},
      {"\r\n\r\n\"secret\"\r\n", "line 3: the key is in quotes"},
      {"secret" + std::string(5000, 'x'), "4096"}};
  for (const auto& [text, cause] : cases) {
    const std::string message(ParseKeys(text).status().message());
    EXPECT_TRUE(Has(message, cause));
    EXPECT_FALSE(Has(message, "secret"));
  }
}

TEST(AddressTest, KnowsLoopbackByAnyName) {
  for (const char* host : {"127.0.0.1", "127.8.9.1", "[::1]", "localhost"}) {
    EXPECT_TRUE(Address{host}.IsLoopbackOnly()) << host;
  }
  for (const char* host : {"0.0.0.0", "[::]", "192.0.2.1"}) {
    EXPECT_FALSE(Address{host}.IsLoopbackOnly()) << host;
  }
}

std::optional<int> LimitWith(const Files& files) {
  const TempFolder root;
  return CgroupCpuLimit(SaveFiles(root.path(), files));
}

TEST(CgroupTest, TakesTheLeastQuotaAboveTheProcessRoundedUp) {
  EXPECT_EQ(LimitWith({}), std::nullopt);
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            std::nullopt);
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "5000 100000\n"}}),
            1);
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "0::/pod/box\n"},
                       {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                       {"sys/fs/cgroup/pod/box/cpu.max", "800000 100000\n"}}),
            3);
  // Version 1, in a container that sees its own group at the mount.
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n"},
                       {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n"},
                       {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
            4);
}

}  // namespace
}  // namespace reprise
