// The limits on requests that have not started: the intake's lanes, the wait for a grammar to
// compile, and the memory of grammars.

#include "server/core/intake.h"

#include <future>
#include <list>

#include "engine/base/status.h"
#include "engine/errors.h"
#include "tests/server/client.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

struct FakeCall final : PendingCall {
  Clock::time_point arrival() const override { return arrived; }
  absl::Status CheckWanted() const override { return wanted; }
  void Fail(const absl::Status& why) override { end = why; }

  Clock::time_point arrived = Clock::now();
  absl::Status wanted;
  absl::Status end;
};

class IntakeTest : public testing::Test {
 protected:
  ~IntakeTest() override { release_.set_value(); }

  // Posts work that blocks its thread until the test ends.
  absl::Status Block(Lane lane, size_t bytes,
                     const std::shared_ptr<FakeCall>& call = std::make_shared<FakeCall>()) {
    return intake_->Post(lane, call, bytes, [this] {
      released_.wait();
      return absl::OkStatus();
    });
  }
  const LaneLoad& LoadOf(Lane lane) const { return loads_[static_cast<size_t>(lane)]; }

  std::promise<void> release_;
  std::shared_future<void> released_ = release_.get_future();
  LaneLoads loads_;
  std::atomic<int> done_ = 0;
  std::optional<Intake> intake_{std::in_place, seconds(60), loads_};
};

TEST_F(IntakeTest, HugeRequestsAndCompilationsFillOnlyTheirOwnLanes) {
  constexpr size_t kHuge = 8 << 20;
  for (const Lane lane : {LaneForSize(kHuge), Lane::kFullCompile}) {
    int accepted = 0;
    absl::Status status;
    while (accepted < 100 && (status = Block(lane, kHuge)).ok()) ++accepted;
    EXPECT_EQ(accepted, 7);  // An eighth would pass 64 MiB.
    EXPECT_EQ(ReasonOf(status), ErrorReason::kQueueFull);
    EXPECT_TRUE(RetryAfter(status));
    EXPECT_GT(LoadOf(lane).bytes, 7 * kHuge);
  }
  for (const Lane lane : {LaneForSize(0), LaneForSize(500'000), Lane::kBriefCompile}) {
    const auto count = [this] {
      ++done_;
      return absl::OkStatus();
    };
    EXPECT_TRUE(intake_->Post(lane, std::make_shared<FakeCall>(), 0, count).ok());
  }
  EXPECT_TRUE(Eventually([&] { return done_ == 3; }));
}

TEST_F(IntakeTest, AWaitEndsAtTheLimitCountedFromArrivalOrWhenTheClientLeaves) {
  for (const auto& [max_queue_time, limit] :
       {std::pair(seconds(60), seconds(60)), {seconds(0), seconds(1)}}) {
    std::promise<void> release;
    const auto wait = [released = release.get_future().share()] {
      released.wait();
      return absl::OkStatus();
    };
    intake_.emplace(max_queue_time, loads_);
    const Clock::time_point start = Clock::now() - seconds(1000);
    std::vector<std::shared_ptr<FakeCall>> calls;
    for (int i = 0; i < 4; ++i) {
      calls.push_back(std::make_shared<FakeCall>());
      calls.back()->arrived = start;
      EXPECT_TRUE(intake_->Post(Lane::kFullCompile, calls.back(), 0, wait).ok());
    }
    EXPECT_EQ(LoadOf(Lane::kFullCompile).waiting, 2);  // The first two have threads.

    calls[3]->wanted = absl::CancelledError();
    intake_->EndOverdue(start + limit - milliseconds(1));
    EXPECT_TRUE(calls[2]->end.ok());
    EXPECT_TRUE(absl::IsCancelled(calls[3]->end));
    intake_->EndOverdue(start + limit);
    EXPECT_TRUE(calls[0]->end.ok() && calls[1]->end.ok());
    EXPECT_EQ(ReasonOf(calls[2]->end), ErrorReason::kQueueFull);
    EXPECT_EQ(LoadOf(Lane::kFullCompile).waiting, 0);
    release.set_value();
    EXPECT_TRUE(Eventually([&] { return LoadOf(Lane::kFullCompile).bytes == 0; }));
  }
}

v1::GenerateRequest WithSchema(const std::string& schema,
                               const std::string& more = "max_tokens: 1") {
  v1::GenerateRequest request = Parse("prompt: 'Hi' " + more);
  request.set_json_schema(schema);
  return request;
}

// Each schema needs most of the compile effort that is allowed, and is distinct, so none is cached.
std::list<ResponseStream<v1::GenerateResponse>> StartSlowSchemas(Client& client, int count) {
  std::list<ResponseStream<v1::GenerateResponse>> streams;
  for (int i = 0; i < count; ++i) {
    streams.push_back(client.Start(
        WithSchema(Cat(R"({"type": "integer", "multipleOf": 9973, "title": ")", i, "\"}"))));
  }
  return streams;
}

constexpr char kCompiling[] = R"(lane_requests{lane="full_compile"})";

TEST(CompileQueueTest, SlowSchemasShowInTheMetricsAndDelayNoOtherRequest) {
  TinyServer server({"--max-queue-time", "3600"});
  const v1::GenerateRequest cached = WithSchema(R"({"type": "integer", "multipleOf": 997})");
  ASSERT_TRUE(server.client().Generate(cached).status.ok());
  auto slow = StartSlowSchemas(server.client(), 100);
  ASSERT_TRUE(server.AwaitMetric(kCompiling, 50));

  server.ExpectStillAnswers();
  EXPECT_TRUE(server.client().Generate(cached).status.ok());
  EXPECT_TRUE(server.client().Generate(WithSchema(R"({"enum": ["new"]})")).status.ok());
  // If those requests had queued behind the slow schemas, no slow schema would be left.
  const Samples samples = server.Scrape();
  EXPECT_GT(samples.at(kCompiling), 2);
  EXPECT_GT(samples.at("num_requests_waiting"), 0);
  for (auto& stream : slow) stream.context->TryCancel();
  server.ExpectIdle();
}

TEST(CompileQueueTest, TheWaitForACompilationIsBounded) {
  TinyServer server({"--max-queue-time", "1"});
  int refused = 0;
  for (auto& stream : StartSlowSchemas(server.client(), 100)) {
    const Reply reply = ReadToEnd(std::move(stream));
    if (reply.Is(Code::RESOURCE_EXHAUSTED, "QUEUE_FULL", "within 1 s (--max-queue-time)"))
      ++refused;
  }
  EXPECT_GT(refused, 50);
  server.ExpectIdle();
}

std::string LargeEnum(int salt) {
  std::string values;
  for (int i = 0; i < 2000; ++i)
    values += Cat(i > 0 ? "," : "", "\"", (i + 1) * 2654435761U + salt, "\"");
  return Cat(R"({"enum": [)", values, "]}");
}

TEST(RequestMemoryTest, AQueueOfLargeGrammarsIsBoundedAndLeavesRoomForPlainRequests) {
  constexpr int kLimit = 16 << 20;
  TinyServer server({"--request-memory", "16", "--max-queue-time", "3600"});
  // These answers are too long to be sent while unread, so each request keeps its grammar.
  const std::string huge_answer = "ignore_eos: true logprobs: 20 max_tokens: 4000";
  std::list<ResponseStream<v1::GenerateResponse>> streams;
  Samples samples = server.Scrape();
  for (int i = 0; i < 200 && samples.at(RequestsMetric("RESOURCE_EXHAUSTED")) == 0; ++i) {
    streams.push_back(server.client().Start(WithSchema(LargeEnum(i), huge_answer)));
    ASSERT_TRUE(Eventually([&, before = samples.at("request_memory_bytes")] {
      samples = server.Scrape();
      return samples.at("request_memory_bytes") > before ||
             samples.at(RequestsMetric("RESOURCE_EXHAUSTED")) > 0;
    }));
  }
  EXPECT_GT(samples.at("request_memory_bytes"), kLimit / 2);
  EXPECT_LE(samples.at("request_memory_bytes"), kLimit);
  ASSERT_EQ(samples.at(RequestsMetric("RESOURCE_EXHAUSTED")), 1);
  EXPECT_TRUE(ReadToEnd(std::move(streams.back()))
                  .Is(Code::RESOURCE_EXHAUSTED, "QUEUE_FULL", "--request-memory"));
  streams.pop_back();

  Client other(server.address());
  EXPECT_TRUE(other.Generate("prompt: 'Hi' max_tokens: 2").status.ok());
  EXPECT_TRUE(other.Generate(WithSchema(LargeEnum(0))).status.ok())
      << "a shared grammar counted twice";
  for (auto& stream : streams) stream.context->TryCancel();
  server.ExpectIdle();
}

TEST(RequestMemoryTest, AFloodOfCostlySchemasUnderACapAbortsNothingAndChangesNoAnswer) {
  if (IsSanitized()) GTEST_SKIP() << "a sanitizer reserves more address space than the cap";
  TinyServer server({"--max-sequences", "50", "--max-queue-time", "3600", "--request-memory", "16"},
                    {}, TinyModelFiles(),
                    ServeFromShell(R"(ulimit -v 2441406; exec "$@")"));  // 2.5 GB.
  // These answers are too long to be sent while unread, so the requests stay until the test ends.
  const std::string huge_answer = "ignore_eos: true seed: 1 logprobs: 20 max_tokens: 4000";
  const std::string alone = server.client().Generate("prompt: 'Hi' " + huge_answer).Answer();
  auto plain = server.client().Start(Parse("prompt: 'Hi' " + huge_answer));
  ASSERT_TRUE(server.AwaitMetric("generation_tokens_total", 4001));

  std::string branches;
  for (int i = 1; i <= 300; ++i) {
    branches +=
        Cat(i > 1 ? "," : "", R"({"type":"array","items":{"$ref":"#"},"maxItems":)", i, "}");
  }
  const v1::GenerateRequest ambiguous = WithSchema(
      Cat(R"({"anyOf":[)", branches, "]}"), "max_tokens: 4000 logit_bias {key: 91 value: 100}");
  Client flood(server.address());
  std::list<ResponseStream<v1::GenerateResponse>> streams;
  for (int i = 0; i < 48; ++i) streams.push_back(flood.Start(ambiguous));
  for (int i = 0; i < 120; ++i)
    streams.push_back(flood.Start(WithSchema(LargeEnum(i), huge_answer)));
  ASSERT_TRUE(server.AwaitMetric(RequestsMetric("RESOURCE_EXHAUSTED"), 1));
  EXPECT_GT(server.Scrape().at("request_memory_bytes"), 8 << 20);

  for (auto& stream : streams) stream.context->TryCancel();
  EXPECT_TRUE(ReadToEnd(std::move(plain)).Answer() == alone);
  server.ExpectIdle();
  EXPECT_LT(server.process().Memory("VmPeak"), 2'000'000'000);
}

}  // namespace
}  // namespace reprise
