// The life of a call, over a transport that is only a thread pool. ThreadSanitizer runs these.

#include <atomic>
#include <future>
#include <random>
#include <thread>

#include "engine/base/status.h"
#include "server/base/log.h"
#include "server/core/worker_pool.h"
#include "tests/server/stepped_front_end.h"
#include "tests/support/process.h"

namespace reprise {
namespace {

using std::chrono::milliseconds;

struct FakePort {
  ConnectionTable connections{100};
  WorkerPool threads{3};
};

class FakeCall final : public GenerateCall {
 public:
  FakeCall(FrontEnd& front_end, FakePort& port, bool reads)
      : GenerateCall(front_end.calls(), {"Fake", "id", "peer", &port.connections, "peer"},
                     front_end.metrics()),
        port_(port),
        reads_(reads) {}

  void Disconnect() {
    OnClientGone();
    EndWrites(/*ok=*/false);
  }
  void StartReading() { EndWrites(/*ok=*/true); }

  absl::Status Wait() const { return status_.get(); }
  // By answer. Call it after Wait.
  const std::map<int, std::vector<uint32_t>>& tokens() const { return tokens_; }

 private:
  void Schedule(std::function<void()> job) override { port_.threads.Post(std::move(job)); }

  void Write(Event event) override {
    std::ranges::copy(event.token_ids, std::back_inserter(tokens_[event.index]));
    NoteWrite(event.token_ids.size());
    const MutexLock lock(client_mutex_);
    EXPECT_FALSE(std::exchange(is_writing_, true));
    if (reads_) CompleteWrite();
  }

  // Throws if it is called twice.
  void SendStatus(const absl::Status& status) override {
    const auto self = shared_from_this();
    Close();
    promise_.set_value(status);
  }

  void Abort() override { Disconnect(); }

  void EndWrites(bool ok) {
    const MutexLock lock(client_mutex_);
    is_connected_ &= ok;
    if (!std::exchange(reads_, true) && is_writing_) CompleteWrite();
  }

  void CompleteWrite() ABSL_EXCLUSIVE_LOCKS_REQUIRED(client_mutex_) {
    is_writing_ = false;
    Schedule([this, self = shared_from_this(), ok = is_connected_] { OnWritten(ok); });
  }

  FakePort& port_;
  std::map<int, std::vector<uint32_t>> tokens_;
  std::promise<absl::Status> promise_;
  std::shared_future<absl::Status> status_ = promise_.get_future();
  Mutex client_mutex_;
  bool reads_ ABSL_GUARDED_BY(client_mutex_);
  bool is_connected_ ABSL_GUARDED_BY(client_mutex_) = true;
  bool is_writing_ ABSL_GUARDED_BY(client_mutex_) = false;
};

Request Seeded(int seed, uint32_t tokens, uint32_t n = 1) {
  return {.input = {.prompt = Cat("prompt ", seed)},
          .max_tokens = tokens,
          .ignore_eos = true,
          .seed = seed,
          .n = n};
}

class FrontEndTest : public testing::Test {
 protected:
  void SetUp() override { SetLogLevel(LogLevel::kWarning); }
  void TearDown() override { server_->front_end->Close(); }

  void Start(const EngineOptions& options = {}, const ReaderLimits& readers = {}) {
    server_.emplace(options, readers);
  }

  std::shared_ptr<FakeCall> Send(const Request& request, bool reads = true) {
    FrontEnd& front_end = *server_->front_end;
    auto call = std::make_shared<FakeCall>(front_end, port_, reads);
    const absl::Status status = [&] {
      ASSIGN_OR_RETURN(const Admission admission, front_end.Admit(call, "", ""));
      return front_end.intake().Post(Lane::kShort, call, 0, [&front_end, admission, call, request] {
        ASSIGN_OR_RETURN(TokenizedRequest prompt, admission.Prepare(*call, request));
        return front_end.Submit(call, *admission.engine, {std::move(prompt)}, 0);
      });
    }();
    if (!status.ok()) call->Fail(status);
    return call;
  }

  std::optional<SteppedFrontEnd> server_;
  FakePort port_;  // Its threads end before the front end does.
};

TEST_F(FrontEndTest, EveryCallEndsOnceWhateverItsClientDoes) {
  constexpr int kClients = 6, kCallsEach = 60, kSeeds = 5;
  Start({.max_sequences = 4}, {.timeout = milliseconds(20)});
  server_->gate.Open();
  std::vector<std::vector<uint32_t>> alone(kSeeds);
  for (int seed = 0; seed < kSeeds; ++seed)
    alone[seed] = Ask(*server_->engine, Seeded(seed, 12)).token_ids;

  std::atomic<int> answered = 0, cancelled = 0, dropped = 0;
  std::vector<std::jthread> clients(kClients);
  for (int number = 0; number < kClients; ++number) {
    clients[number] = std::jthread([&, number] {
      std::mt19937 random(number);
      for (int i = 0; i < kCallsEach; ++i) {
        const int seed = random() % kSeeds;
        const bool reads = i % 20 != 0;
        const auto call = Send(Seeded(seed, 12, 1 + i % 3), reads);
        if (i % 4 == 1) {
          std::this_thread::sleep_for(std::chrono::microseconds(random() % 500));
          call->Disconnect();
        }
        const absl::Status status = call->Wait();
        if (status.ok()) {
          EXPECT_EQ(call->tokens().size(), 1 + i % 3);
          EXPECT_EQ(call->tokens().at(0), alone[seed]);
        }
        ++(status.ok() ? answered : reads ? cancelled : dropped);
      }
    });
  }
  clients.clear();
  EXPECT_GT(answered, kClients * kCallsEach / 2);
  EXPECT_GT(cancelled, 0);
  EXPECT_EQ(dropped, kClients * 3);
  EXPECT_EQ(server_->Ended("OK"), answered);
  EXPECT_EQ(server_->Ended("CANCELLED") + server_->Ended("ABORTED"), cancelled + dropped);
  EXPECT_TRUE(server_->front_end->calls().All().empty());
  EXPECT_TRUE(Eventually([&] { return server_->OpenRequests() == 0; }));
}

TEST_F(FrontEndTest, ALateReaderGetsEveryAnswerWhole) {
  Start();
  server_->gate.Open();
  const auto prompt = Send(Seeded(1, 40, 3));
  ASSERT_TRUE(prompt->Wait().ok());
  const auto late = Send(Seeded(1, 40, 3), /*reads=*/false);
  ASSERT_TRUE(Eventually([&] { return server_->engine->stats().generation_tokens == 2 * 3 * 40; }));
  late->StartReading();
  ASSERT_TRUE(late->Wait().ok());
  EXPECT_EQ(late->tokens(), prompt->tokens());
}

TEST_F(FrontEndTest, ADrainWaitsForOpenCallsAndCutsThoseThatOutlastIt) {
  Start();
  const auto brief = Send(Seeded(1, 2));
  const auto endless = Send(Seeded(2, 200));
  server_->model.StopAdmitting();
  EXPECT_EQ(ReasonOf(Send(Seeded(3, 1))->Wait()), ErrorReason::kNotReady);
  while (server_->Ended("OK") == 0 && server_->engine->stats().steps < 100) {
    server_->gate.AwaitStep();
    server_->gate.Allow(1);
    std::this_thread::sleep_for(milliseconds(5));
  }
  EXPECT_TRUE(brief->Wait().ok());
  EXPECT_EQ(server_->front_end->Drain(Clock::now() + milliseconds(20)), 1);
  EXPECT_EQ(ReasonOf(endless->Wait()), ErrorReason::kDrainTimeout);
}

TEST_F(FrontEndTest, ClosingEndsCallsThatAreStillArrivingAlthoughTheEngineHangs) {
  Start();
  std::vector<std::vector<std::shared_ptr<FakeCall>>> calls(3);
  std::vector<std::jthread> clients;
  clients.reserve(calls.size());
  for (auto& own : calls) {
    clients.emplace_back([&] {
      for (int i = 0; i < 200; ++i) own.push_back(Send(Seeded(i, 5)));
    });
  }
  server_->gate.AwaitStep();
  server_->front_end->Close();
  clients.clear();
  for (const auto& own : calls) {
    for (const auto& call : own) EXPECT_EQ(ReasonOf(call->Wait()), ErrorReason::kNotReady);
  }
}

}  // namespace
}  // namespace reprise
