// A server under load: shared steps, the queue, clients that leave or do not read, liveness, and
// the drain.

#include <csignal>
#include <thread>

#include "engine/base/status.h"
#include "server/core/engine_watch.h"
#include "server/grpc/server.h"
#include "tests/engine/harness.h"
#include "tests/server/client.h"
#include "tests/server/stepped_front_end.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// This answer exceeds the client's window and the server's buffer, so it cannot end while unread.
constexpr int kHugeAnswerTokens = 4000;
const std::string kHugeAnswer =
    Cat(kEndless, " seed: 1 logprobs: 20 max_tokens: ", kHugeAnswerTokens);

std::string Greedy(const std::string& prompt, int tokens) {
  return Cat("prompt: '", prompt,
             "' temperature: 0 logprobs: 2 ignore_eos: true max_tokens: ", tokens);
}

// Sends the requests at once, and expects the answers that another server gives one at a time.
void ExpectTheAnswersGivenAlone(TinyServer& server, const std::vector<std::string>& requests) {
  // Stop the process while the requests are sent on an open connection, so that they arrive
  // together.
  server.client().Check("");
  server.process().Signal(SIGSTOP);
  std::vector<ResponseStream<v1::GenerateResponse>> streams;
  streams.reserve(requests.size());
  for (const std::string& request : requests)
    streams.push_back(server.client().Start(Parse(request)));
  server.process().Signal(SIGCONT);
  TinyServer alone({"--no-prefix-cache"});
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_TRUE(ReadToEnd(std::move(streams[i])).Answer() ==
                alone.client().Generate(requests[i]).Answer())
        << requests[i];
  }
  server.ExpectIdle();
  server.ExpectStillAnswers();
}

TEST(LoadTest, EightRequestsAtOnceGetTheirOwnAnswers) {
  TinyServer server;
  std::vector<std::string> requests(8);
  for (int i = 0; i < 8; ++i) requests[i] = Greedy(std::string(1 + 9 * i, 'a' + i), 600);
  ExpectTheAnswersGivenAlone(server, requests);
  EXPECT_LT(server.Scrape().at("steps_total"), 8 * 600) << "no step was shared";
}

TEST(LoadTest, OneOfTwoRequestsThatOutgrowTheCacheIsPreempted) {
  TinyServer server({"--kv-cache-tokens", "2560"});
  ExpectTheAnswersGivenAlone(server, {Greedy("first", 2500), Greedy("second", 2500)});
  EXPECT_GT(server.Scrape().at("num_preemptions_total"), 0);
}

TEST(LoadTest, AConversationSentAgainAfterACancelIsCached) {
  TinyServer server;
  const std::string chat =
      Cat("messages {role: 'user' content: '", std::string(20 * kPageTokens, 'q'),
          "'} ignore_eos: true temperature: 0 logprobs: 1 ");
  auto first = server.client().Start(Parse(chat));
  ASSERT_TRUE(first.Next());
  first.context->TryCancel();
  server.ExpectIdleAfter("CANCELLED", 1);

  // The template adds one token.
  const Reply again = server.client().Generate(chat + "max_tokens: 8");
  EXPECT_EQ(again.whole.finish().cached_tokens(), 20 * kPageTokens);
  const std::string salted = chat + "max_tokens: 8 cache_salt: 'tenant'";
  const Reply other = server.client().Generate(salted);
  EXPECT_EQ(other.whole.finish().cached_tokens(), 0);
  EXPECT_TRUE(other.Answer() == again.Answer());
  EXPECT_EQ(server.client().Generate(salted).whole.finish().cached_tokens(), 20 * kPageTokens);
  const Samples samples = server.Scrape();
  EXPECT_EQ(samples.at("prefix_cache_query_tokens_total"), 4 * (20 * kPageTokens + 1));
  EXPECT_EQ(samples.at("prefix_cache_hit_tokens_total"), 2 * 20 * kPageTokens);
}

TEST(LoadTest, ThePrefixCacheCanBeTurnedOff) {
  TinyServer server({}, {{"REPRISE_NO_PREFIX_CACHE", "1"}});
  for (int i = 0; i < 2; ++i) {
    const Reply reply = server.client().Generate(Greedy(std::string(200, 'q'), 1));
    EXPECT_EQ(reply.whole.finish().prompt_tokens(), 200);
    EXPECT_EQ(reply.whole.finish().cached_tokens(), 0);
  }
}

TEST(LoadTest, SpeculationIsOnUnlessTurnedOffAndChangesNoAnswer) {
  const std::string looping = Greedy("again", 200) + " repetition_penalty: 0.1";
  TinyServer on;
  TinyServer off({}, {{"REPRISE_NO_SPECULATION", "1"}});
  EXPECT_TRUE(on.client().Generate(looping).Answer() == off.client().Generate(looping).Answer());
  const Samples samples = on.Scrape();
  const double accepted = samples.at("spec_decode_num_accepted_tokens_total");
  EXPECT_GT(accepted, samples.at("spec_decode_num_drafts_total"));
  EXPECT_LE(accepted, samples.at("spec_decode_num_draft_tokens_total"));
  EXPECT_EQ(samples.at("steps_total") + accepted, 200);
  EXPECT_EQ(off.Scrape().at("steps_total"), 200);
}

void ExpectQueueFull(const Reply& reply) {
  EXPECT_TRUE(reply.Is(Code::RESOURCE_EXHAUSTED, "QUEUE_FULL", ""));
  EXPECT_TRUE(reply.sizes.empty());
  EXPECT_GT(std::stoi(reply.trailers.at("grpc-retry-pushback-ms")), 0);
}

TEST(QueueTest, AFullQueueRefusesWithARetryHint) {
  TinyServer server({"--max-sequences", "1", "--max-queue", "1"});
  auto running = server.client().Start(Parse(kEndless));
  ASSERT_TRUE(running.Next());
  auto waiting = server.client().Start(Parse(Greedy("a", 2)));
  ASSERT_TRUE(server.AwaitMetric("num_requests_waiting", 1));
  ExpectQueueFull(server.client().Generate(Greedy("b", 2)));
  v1::GetModelResponse model;
  EXPECT_TRUE(server.client().GetModel({}, model).status.ok());
  running.context->TryCancel();
  EXPECT_TRUE(ReadToEnd(std::move(waiting)).status.ok());
  server.ExpectIdleAfter("RESOURCE_EXHAUSTED", 1);
}

TEST(QueueTest, TooLongAWaitIsRefusedWithARetryHint) {
  TinyServer server({"--max-sequences", "1", "--max-queue-time", "0.05"});
  auto running = server.client().Start(Parse(kEndless));
  ASSERT_TRUE(running.Next());
  ExpectQueueFull(server.client().Generate(Greedy("a", 2)));
}

TEST(BackpressureTest, AStreamThatIsNotReadIsSuspendedAndDelaysNobody) {
  TinyServer server({"--max-sequences", "1", "--kv-cache-tokens", "4096"});
  auto unread = server.client().Start(Parse(kHugeAnswer));
  ASSERT_TRUE(server.AwaitMetric("generation_tokens_total", 1));

  // This request needs the only place in the batch, and nearly every page.
  const Reply fast = server.client().Generate(kHugeAnswer);
  EXPECT_LT(server.Scrape().at("generation_tokens_total"), 2 * kHugeAnswerTokens);
  const Reply slow = ReadToEnd(std::move(unread));
  ASSERT_GT(slow.whole.ByteSizeLong(), 1 << 20);
  EXPECT_TRUE(slow.Answer() == fast.Answer());
  EXPECT_GT(std::ranges::max(slow.sizes), 1 << 19);
  EXPECT_LE(std::ranges::max(slow.sizes), 1 << 20);
  server.ExpectIdleAfter("OK", 2);
}

TEST(BackpressureTest, AStuckClientIsDropped) {
  TinyServer server({"--slow-reader-timeout", "2"});
  auto stream = server.client().Start(Parse(kHugeAnswer));
  server.ExpectIdleAfter("ABORTED", 1);
  const Reply dropped = ReadToEnd(std::move(stream));
  EXPECT_TRUE(dropped.Is(Code::ABORTED, "SLOW_READER", "stopped reading"));
  EXPECT_LT(dropped.whole.ByteSizeLong(), 1 << 20) << "the buffer was kept";
  server.ExpectIdleAfter("ABORTED", 1);
  server.ExpectStillAnswers();
}

TEST(BackpressureTest, TheDefaultLimitsAreTheDocumentedOnes) {
  const ReaderLimits limits;
  EXPECT_EQ(limits.suspend_time(), seconds(6));
  EXPECT_EQ(limits.timeout, seconds(60));
  EXPECT_EQ(limits.reset_time(), seconds(300));
  EXPECT_EQ(limits.backlog_bytes, 256 << 20);
}

TEST(DrainTest, StreamsFinishWhileNewCallsAreRefused) {
  TinyServer server({"--drain-delay", "0.2", "--drain-timeout", "600"});
  Client& client = server.client();
  auto ready = client.Watch("");
  auto live = client.Watch("liveness");
  EXPECT_EQ(ready.Next().value().status(), Health::SERVING);
  EXPECT_EQ(live.Next().value().status(), Health::SERVING);
  auto stream = client.Start(Parse(kHugeAnswer));
  ASSERT_TRUE(server.AwaitMetric("generation_tokens_total", 1));

  server.process().Signal(SIGTERM);
  EXPECT_EQ(ready.Next().value().status(), Health::NOT_SERVING);
  ASSERT_TRUE(server.process().AwaitLog("refusing new requests"));
  EXPECT_TRUE(client.Generate(kEndless).Is(Code::UNAVAILABLE, "NOT_READY", "stopping"));
  EXPECT_EQ(client.Check("liveness"), Health::SERVING);
  const Reply reply = ReadToEnd(std::move(stream));
  EXPECT_TRUE(reply.status.ok());
  EXPECT_EQ(reply.whole.token_ids_size(), kHugeAnswerTokens);
  EXPECT_FALSE(ready.Next());
  EXPECT_FALSE(live.Next());
  EXPECT_EQ(server.process().Wait().status, 0);
}

TEST(DrainTest, TheDelayStillAcceptsAndASecondSignalStopsAtOnce) {
  TinyServer server({}, {{"REPRISE_DRAIN_DELAY", "3600"}});
  server.process().Signal(SIGTERM);
  ASSERT_TRUE(server.process().AwaitLog("draining"));
  EXPECT_EQ(server.client().Check(""), Health::NOT_SERVING);
  EXPECT_EQ(server.Scrape().at("ready"), 0);
  server.ExpectStillAnswers();
  // A sooner signal would count as a duplicate of the first.
  std::this_thread::sleep_for(milliseconds(100));
  EXPECT_EQ(server.process().Stop(SIGINT).status, 1);
}

TEST(DrainTest, TheTimeoutEndsWhatIsLeft) {
  TinyServer server({"--drain-timeout", "0.1"});
  const auto stuck = Client(server.address()).Start(Parse(kHugeAnswer));
  ASSERT_TRUE(server.AwaitMetric("generation_tokens_total", 1));
  auto reading = server.client().Start(Parse(kEndless));
  ASSERT_TRUE(reading.Next());
  server.process().Signal(SIGTERM);
  EXPECT_TRUE(ReadToEnd(std::move(reading)).Is(Code::UNAVAILABLE, "DRAIN_TIMEOUT", ""));
  const Outcome outcome = server.process().Wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(Has(outcome.err, "calls cut short: 2"));
}

TEST(DrainTest, AnAnswerThatWasSentCanBeReadAfterTheExit) {
  TinyServer server;
  auto stream = server.client().Start(Parse(Greedy("a", 200)));
  server.ExpectIdleAfter("OK", 1);
  EXPECT_EQ(server.process().Stop(SIGTERM).status, 0);
  const Reply reply = ReadToEnd(std::move(stream));
  EXPECT_TRUE(reply.status.ok()) << reply.status.error_message();
  EXPECT_EQ(reply.whole.token_ids_size(), 200);
}

class SteppedServer : public SteppedFrontEnd {
 public:
  explicit SteppedServer(const EngineOptions& options, const ReaderLimits& readers = {},
                         const Checkpoint& checkpoint = TinyCheckpoint())
      : SteppedFrontEnd(options, readers, checkpoint) {}

  std::unique_ptr<RpcServer> rpc =
      RpcServer::Start({.listen = {"127.0.0.1", 0}}, *front_end).value();
  std::optional<Client> client{rpc->address().ToString()};
};

enum class Stage { kQueued, kPrefill, kDecode };

// Whether a request and its pages are gone two steps after a cancel that had `time` to arrive.
bool LeavesInTwoSteps(Stage stage, milliseconds time) {
  SteppedServer server({.max_sequences = 1, .max_batch_tokens = 16});
  const int others = stage == Stage::kQueued ? 1 : 0;
  ResponseStream<v1::GenerateResponse> other;
  if (others > 0) {
    other = server.client->Start(Parse(kEndless));
    server.gate.AwaitStep();
  }
  auto leaving = server.client->Start(Parse(Greedy(std::string(160, 'a'), 90)));
  EXPECT_TRUE(Eventually([&] { return server.OpenRequests() == others + 1; }));
  server.gate.Allow(stage == Stage::kDecode ? 15 : 3);  // The prompt takes ten steps.
  server.gate.AwaitStep();
  const EngineStats before = server.engine->stats();
  EXPECT_EQ(before.waiting, others);
  EXPECT_EQ(before.generation_tokens > 0, stage != Stage::kPrefill);
  EXPECT_GT(before.kv_cache_usage, 0);

  leaving.context->TryCancel();
  std::this_thread::sleep_for(time);
  server.gate.Allow(2);
  std::this_thread::sleep_for(time);
  return server.OpenRequests() == others &&
         server.engine->stats().kv_cache_usage == others * before.kv_cache_usage;
}

TEST(LoadTest, AClientThatLeavesIsGoneWithinTwoSteps) {
  for (const Stage stage : {Stage::kQueued, Stage::kPrefill, Stage::kDecode}) {
    // More time helps a busy machine, and cannot help a server that needs a third step.
    EXPECT_TRUE(LeavesInTwoSteps(stage, milliseconds(100)) || LeavesInTwoSteps(stage, seconds(5)))
        << static_cast<int>(stage);
  }
}

// The tiny model, with a context that has room for kHugeAnswer's answer.
Checkpoint LongContextCheckpoint() {
  Checkpoint checkpoint = TinyCheckpoint();
  checkpoint.config.max_context = 8192;
  return checkpoint;
}

// Whether a call whose client never reads has been reset by `slack` after its reset time.
bool IsResetInTime(milliseconds slack) {
  const ReaderLimits limits = {.timeout = milliseconds(200)};
  SteppedServer server({.kv_cache_tokens = 8192}, limits, LongContextCheckpoint());
  server.gate.Open();
  auto stream = server.client->Start(Parse(kHugeAnswer));
  const auto counted_once = [&]() -> bool {
    return Has(server.MetricsPage(), RequestsMetric("ABORTED") + " 1\n");
  };
  EXPECT_TRUE(Eventually(counted_once));  // The call has been dropped.
  std::this_thread::sleep_for(limits.reset_time() - limits.timeout + slack);

  const Reply reply = ReadToEnd(std::move(stream));
  EXPECT_TRUE(server.client->Generate("prompt: 'Hi' max_tokens: 2").status.ok());
  EXPECT_TRUE(counted_once());
  // The reason's trailer is missing only if the server let go of the call while it was unread.
  return reply.Is(Code::ABORTED, "", "stopped reading");
}

TEST(BackpressureTest, ADroppedClientThatStillDoesNotReadIsReset) {
  // More time helps a busy machine, and cannot help a server that never resets a call.
  EXPECT_TRUE(IsResetInTime(milliseconds(500)) || IsResetInTime(seconds(5)));
}

TEST(BackpressureTest, TheBacklogOfAllClientsIsBounded) {
  // The timeout is longer than the test, and the answer exceeds backlog_bytes.
  SteppedServer server({.kv_cache_tokens = 8192},
                       {.timeout = seconds(20), .backlog_bytes = 100'000}, LongContextCheckpoint());
  server.gate.Open();
  auto stream = server.client->Start(Parse(kHugeAnswer));
  ASSERT_TRUE(stream.Next());
  EXPECT_TRUE(Eventually([&] { return server.OpenRequests() == 0; }));
  EXPECT_TRUE(ReadToEnd(std::move(stream)).Is(Code::ABORTED, "", "stopped reading"));
}

TEST(LivenessTest, FailsWithTheDevice) {
  SteppedServer server({});
  server.fault = absl::InternalError("the card fell out");
  server.gate.Open();
  Client& client = *server.client;
  auto watch = client.Watch("liveness");
  EXPECT_EQ(watch.Next().value().status(), Health::SERVING);
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(client.Generate("prompt: 'a'").Is(Code::INTERNAL, "ENGINE_FAULT", "card fell out"));
  }
  EXPECT_EQ(client.Check(""), Health::NOT_SERVING);
  EXPECT_EQ(client.Check("liveness"), Health::NOT_SERVING);
  EXPECT_EQ(watch.Next().value().status(), Health::NOT_SERVING);
}

TEST(LivenessTest, FailsWhileTheEngineHangsAndEndsItsStreams) {
  EXPECT_EQ(EngineWatchOptions().time_to_recover, seconds(5));  // As documented.
  SteppedServer server({.hang_time = milliseconds(100)});
  const std::jthread supervisor =
      WatchEngine(server.model, {.time_to_recover = milliseconds(300)},
                  std::bind_front(&FrontEnd::FailCalls, &*server.front_end));
  Client& client = *server.client;
  auto watch = client.Watch("liveness");
  EXPECT_EQ(watch.Next().value().status(), Health::SERVING);
  auto stream = client.Start(Parse(kEndless));
  EXPECT_EQ(watch.Next().value().status(), Health::NOT_SERVING);
  EXPECT_EQ(client.Check(""), Health::NOT_SERVING);
  EXPECT_TRUE(ReadToEnd(std::move(stream)).Is(Code::INTERNAL, "ENGINE_FAULT", ""));

  server.gate.Open();
  EXPECT_EQ(watch.Next().value().status(), Health::SERVING);
  EXPECT_TRUE(Eventually([&] { return server.OpenRequests() == 0; }));
}

TEST(DrainTest, EndsCallsWhileTheEngineIsStuck) {
  SteppedServer server({});
  auto stream = server.client->Start(Parse(kEndless));
  server.gate.AwaitStep();
  EXPECT_EQ(server.front_end->Drain(Clock::now()), 1);
  EXPECT_TRUE(ReadToEnd(std::move(stream)).Is(Code::UNAVAILABLE, "DRAIN_TIMEOUT", ""));
  server.rpc.reset();
}

}  // namespace
}  // namespace reprise
