// Thousands of HTTP streams that are all open at once, again and again, in flat memory.

#include <unistd.h>

#include <deque>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "engine/base/status.h"
#include "server/base/log.h"
#include "server/base/process_setup.h"
#include "server/core/connection_limits.h"
#include "tests/server/stepped_http_server.h"
#include "tests/support/process.h"

namespace reprise {
namespace {

constexpr int kStreams = 2000;
constexpr int kRounds = 6;
constexpr int kTokens = 12;
constexpr int kSeeds = 7;

std::string RequestFor(int stream) {
  const Json body = {{"prompt", "a"},      {"seed", stream % kSeeds}, {"max_tokens", kTokens},
                     {"ignore_eos", true}, {"logprobs", 0},           {"stream", true}};
  return PostText("/v1/completions", body.dump());
}

Json ScoresOf(const HttpReply& reply) {
  Json all;
  for (const Json& event : reply.Events()) {
    for (const Json& score : event["choices"][0]["logprobs"]["token_logprobs"])
      all.push_back(score);
  }
  return all;
}

int64_t ResidentBytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

int64_t Threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(HttpSoakTest, TwoThousandOpenStreamsTakeNoThreadsAndLeaveNoMemory) {
  RaiseDescriptorLimit();
  if (LimitsOnConnections().http < kStreams) GTEST_SKIP() << "raise `ulimit -Hn` to 12,000";
  SetLogLevel(LogLevel::kWarning);
  std::vector<Json> alone(kSeeds);
  for (int i = 0; i < kSeeds; ++i) alone[i] = ScoresOf(SteppedHttpServer().Exchange(RequestFor(i)));
  ASSERT_EQ(alone[0].size(), kTokens);

  SteppedHttpServer server({.engine = {.max_sequences = kStreams,
                                       .max_batch_tokens = 2048,
                                       .kv_cache_tokens = 2 * kStreams * kPageTokens,
                                       .max_queue = kStreams},
                            .holds_steps = true});
  const int64_t threads = Threads();
  std::vector<int64_t> resident;
  for (int round = 0; round < kRounds; ++round) {
    // The engine waits in its first step until all requests are with it, so none can end before
    // the last has begun.
    std::deque<HttpClient> clients;
    for (int i = 0; i < kStreams; ++i) clients.emplace_back(server.address).Send(RequestFor(i));
    ASSERT_TRUE(Eventually([&] {
      return std::ssize(server.front_end->calls().All()) == kStreams &&
             Has(server.MetricsPage(), "reprise_lane_requests{lane=\"short\"} 0\n");
    }));
    server.gate.AwaitStep();
    // Prompts join a step only as fast as the streams can bear, so the last may need several steps.
    const int64_t prompts_before = int64_t{round} * kStreams;
    for (int step = 1; server.engine->stats().prompt_tokens < prompts_before + kStreams; ++step) {
      ASSERT_LT(step, kTokens);
      server.gate.Allow(1);
      server.gate.AwaitStep();
    }
    for (HttpClient& client : clients)
      ASSERT_TRUE(client.ReadHead().status == 200 && client.ReadMore());
    ASSERT_EQ(server.engine->stats().running, kStreams);
    EXPECT_EQ(Threads(), threads);

    // A tenth of the clients leave, and the others read to the end.
    for (int i = 0; i < kStreams / 10; ++i) clients.pop_back();
    ASSERT_TRUE(Eventually([&] {
      server.gate.AllowIfWaiting();
      return server.front_end->calls().All().empty() && server.OpenRequests() == 0;
    }));
    for (size_t i = 0; i < clients.size(); ++i)
      ASSERT_EQ(ScoresOf(clients[i].ReadRest()), alone[i % kSeeds]);
    resident.push_back(ResidentBytes());
    std::cout << "resident KiB after round " << round << ": " << resident.back() / 1024 << "\n";
  }
  EXPECT_EQ(server.Ended("OK") + server.Ended("CANCELLED"), kRounds * kStreams);
  if (IsSanitized()) return;  // A sanitizer keeps freed memory on purpose.
  EXPECT_LE(*std::max_element(resident.begin() + 3, resident.end()), resident[2] * 1.05);
}

}  // namespace
}  // namespace reprise
