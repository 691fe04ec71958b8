// The engine under load: the prefix cache, the queue's limits, suspended streams, hangs, and the
// model of step costs.
#include <chrono>
#include <thread>

#include "engine/runtime/step_cost_model.h"
#include "tests/engine/scripted_engine.h"

namespace reprise {
namespace {

using absl::StatusCode;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

Request Short(uint32_t max_tokens = 4) { return {.input = kHi, .max_tokens = max_tokens}; }

Request Repeating(uint32_t token, int times, uint32_t max_tokens = 1) {
  return {.input = {.prompt_token_ids = Ids(times, token)}, .max_tokens = max_tokens};
}

testing::AssertionResult IsQueueFull(const Event& answer, std::string_view flag) {
  if (!(RetryAfter(answer.end->status()) >= 100ms)) {
    return testing::AssertionFailure() << "no retry hint in " << answer.end->status();
  }
  return EndsWith(answer, StatusCode::kResourceExhausted, "QUEUE_FULL", flag);
}

class UnderLoadTest : public ScriptedEngine {
 protected:
  // Sends `request`, and keeps the engine in its first step until Unfreeze.
  Call FreezeIn(const Request& request) {
    AtStep(1, [this](auto&) {
      frozen_.set_value();
      unfrozen_.get_future().wait();
      return absl::OkStatus();
    });
    Call call(*engine_, request);
    frozen_.get_future().wait();
    return call;
  }
  void Unfreeze() { unfrozen_.set_value(); }

 private:
  std::promise<void> frozen_, unfrozen_;
};

TEST_P(UnderLoadTest, ReportsAndCountsCachedTokensBySalt) {
  for (const bool prefix_cache : {true, false}) {
    options_.prefix_cache = prefix_cache;
    ASSERT_OK(Start());
    std::vector<int> cached;
    for (const char* salt : {"", "", "a", "a"}) {
      Request request = Repeating(1, 40);
      request.cache_salt = salt;
      cached.push_back(Ask(*engine_, request).end->value().cached_tokens);
    }
    EXPECT_EQ(cached, (prefix_cache ? std::vector{0, 32, 0, 32} : std::vector{0, 0, 0, 0}));
    EXPECT_EQ(engine_->stats().prefix_cache_query_tokens, prefix_cache ? 160 : 0);
    EXPECT_EQ(engine_->stats().prefix_cache_hit_tokens, prefix_cache ? 64 : 0);
    ExpectIdle(*engine_);
  }
}

TEST_P(UnderLoadTest, NoSaltReachesAnotherScopesPrefixes) {
  ASSERT_OK(Start());
  const auto cached = [&](const char* scope, const char* salt) {
    Request request = Repeating(1, 40);
    request.cache_scope = scope;
    request.cache_salt = salt;
    return Ask(*engine_, request).end->value().cached_tokens;
  };
  EXPECT_EQ(cached("ab", "c"), 0);
  EXPECT_EQ(cached("ab", "c"), 32);
  for (const char* salt : {"abc", "2:abc", "ab:c"}) EXPECT_EQ(cached("", salt), 0) << salt;
  EXPECT_EQ(cached("a", "bc"), 0);
  EXPECT_EQ(cached("abc", ""), 0);
}

TEST_P(UnderLoadTest, AGrammarIsCachedForItsOwnScopeAlone) {
  ASSERT_OK(Start());
  const auto is_accepted = [&](const char* scope, CompileEffort effort) {
    Request request = Short(1);
    request.json_schema = R"({"type": "integer"})";
    request.cache_scope = scope;
    const TokenizedRequest tokenized = engine_->Prepare(request).value();
    return engine_->Submit({&tokenized, 1}, effort, [](const Event&) {}).value().has_value();
  };
  EXPECT_FALSE(is_accepted("a", CompileEffort::kNone));
  EXPECT_TRUE(is_accepted("a", CompileEffort::kBrief));
  EXPECT_TRUE(is_accepted("a", CompileEffort::kNone));
  EXPECT_FALSE(is_accepted("b", CompileEffort::kNone));
  engine_->Shutdown();
}

TEST_P(UnderLoadTest, TheQueueTimeLimitCountsFromArrival) {
  options_.max_sequences = 1;
  ASSERT_OK(Start());
  Request late = Short(100);
  late.arrival -= options_.max_queue_time;
  const Call first = FreezeIn(late);  // It can start, so it is not refused.
  const Call punctual(*engine_, Short());
  const Call second(*engine_, late);
  Unfreeze();
  EXPECT_TRUE(IsQueueFull(second.Wait(), "--max-queue-time"));
  EXPECT_OK(*first.Wait().end);
  EXPECT_OK(*punctual.Wait().end);
}

TEST_P(UnderLoadTest, StopStringsCountAgainstTheMemoryOfRequests) {
  options_.max_request_bytes = 8 << 20;
  ASSERT_OK(Start());
  Request large = Short();
  large.stop.assign(kMaxStops, std::string(kMaxStopBytes, 's'));  // The search tables take 0.5 MiB.
  std::vector<Call> calls = {FreezeIn(Short())};
  for (int i = 0; i < 16; ++i) calls.emplace_back(*engine_, large);
  const Call small(*engine_, Short());
  EXPECT_LE(engine_->stats().request_bytes, options_.max_request_bytes);
  Unfreeze();
  EXPECT_OK(*calls[8].Wait().end);
  EXPECT_TRUE(IsQueueFull(calls.back().Wait(), "--request-memory"));
  EXPECT_OK(*small.Wait().end);
  for (const Call& call : calls) call.Wait();
  EXPECT_EQ(engine_->stats().request_bytes, 0);
}

TEST_P(UnderLoadTest, ARequestSentAgainAfterACancelFindsItsPrefixCached) {
  ASSERT_OK(Start());
  const Call call = FreezeIn(Repeating(1, 100));
  engine_->Cancel(call.id());
  Unfreeze();
  call.Wait();
  EXPECT_EQ(Ask(*engine_, Repeating(1, 100)).end->value().cached_tokens, GetParam() ? 32 : 16);
}

TEST_P(UnderLoadTest, AFullQueueRefusesAtOnceAndBeforeTokenising) {
  options_.max_sequences = 1;
  options_.max_queue = 2;
  ASSERT_OK(Start());
  const std::vector<Call> accepted = {FreezeIn(Short()), {*engine_, Short()}, {*engine_, Short()}};
  EXPECT_TRUE(IsQueueFull({.end = engine_->CheckAdmission()}, "--max-queue"));
  // Tokenising would have found that it is not UTF-8.
  EXPECT_TRUE(IsQueueFull(Ask(*engine_, {.input = {.prompt = "\xff"}}), "limit of 2"));
  Unfreeze();
  for (const Call& call : accepted) EXPECT_OK(*call.Wait().end);
  EXPECT_OK(engine_->CheckAdmission());
}

TEST_P(UnderLoadTest, WithNoQueueARequestThatCanStartIsNeverRefused) {
  options_.max_queue = 0;
  options_.max_queue_time = 0s;
  ASSERT_OK(Start());
  // These four prompts take many steps, during which none may be refused.
  std::vector<Call> calls = {FreezeIn(Repeating(0, 60, 100))};
  for (uint32_t i = 1; i < 4; ++i) calls.emplace_back(*engine_, Repeating(i, 60));
  EXPECT_TRUE(IsQueueFull(Ask(*engine_, Short()), "--max-queue"));
  Unfreeze();
  for (const Call& call : calls) EXPECT_OK(*call.Wait().end);
}

// With overlap, a step in flight still has the pages of a request that ends by an EOS.
TEST_P(UnderLoadTest, WithNoQueueOneClientIsNeverRefused) {
  options_ = {.max_sequences = 1, .max_batch_tokens = 64, .kv_cache_tokens = 64, .max_queue = 0};
  ASSERT_OK(Start());
  for (uint32_t i = 0; i < 20; ++i) {
    Request request = Repeating(i, 50, 5);
    request.stop_token_ids = {'.'};
    EXPECT_OK(*Ask(*engine_, request).end);
  }
}

TEST_P(UnderLoadTest, ARequestThatLacksPagesCountsAgainstTheQueue) {
  options_.kv_cache_tokens = 128;
  options_.max_queue = 0;
  ASSERT_OK(Start());
  const Call first = FreezeIn(Repeating(1, 100));
  const Call second(*engine_, Repeating(2, 100));
  Unfreeze();
  EXPECT_TRUE(IsQueueFull(second.Wait(), "--max-queue"));
  EXPECT_OK(*first.Wait().end);
}

TEST_P(UnderLoadTest, ALongWaitToStartIsRefusedButAWaitAfterAPreemptionIsNot) {
  options_ = {.max_sequences = 2, .kv_cache_tokens = 64, .max_queue_time = 20ms};
  ASSERT_OK(Start());
  const Call first = FreezeIn(Repeating(1, 2, 60));
  const Call second(*engine_, Repeating(2, 2, 60));
  const Call third(*engine_, Short());
  std::this_thread::sleep_for(20ms);
  Unfreeze();
  EXPECT_TRUE(IsQueueFull(third.Wait(), "within 0.02 s (--max-queue-time)"));
  EXPECT_EQ(first.Wait().token_ids.size(), 60);
  EXPECT_EQ(second.Wait().token_ids.size(), 60);
  EXPECT_GT(engine_->stats().preemptions, 0);
}

TEST_P(UnderLoadTest, ASuspendedStreamStopsBlocksNobodyAndCanBeResumed) {
  options_ = {.max_sequences = 1, .kv_cache_tokens = 64};
  ASSERT_OK(Start());
  const Call suspended = FreezeIn(Repeating(1, 30, 30));
  engine_->Suspend(suspended.id());
  Unfreeze();
  EXPECT_EQ(Ask(*engine_, Repeating(2, 30, 30)).token_ids.size(), 30);
  EXPECT_LE(engine_->stats().generation_tokens, 30 + 2);
  EXPECT_EQ(engine_->stats().waiting, 1);
  EXPECT_EQ(engine_->stats().kv_cache_usage, 0);
  engine_->Resume(suspended.id());
  EXPECT_EQ(suspended.Wait().token_ids.size(), 30);
}

TEST_P(UnderLoadTest, ADeadlineEndsASuspendedStream) {
  ASSERT_OK(Start());
  Request request = Short(100);
  const Call other = FreezeIn(Short());
  request.deadline = Clock::now() + 50ms;
  const Call suspended(*engine_, request);
  engine_->Suspend(suspended.id());
  Unfreeze();
  EXPECT_EQ(suspended.Wait().end->status().code(), StatusCode::kDeadlineExceeded);
  other.Wait();
}

TEST_P(UnderLoadTest, ACancelOrAShutdownEndsASuspendedStream) {
  ASSERT_OK(Start());
  const Call cancelled = FreezeIn(Short(100));
  const Call left(*engine_, Short(100));
  engine_->Suspend(cancelled.id());
  engine_->Suspend(left.id());
  Unfreeze();
  EXPECT_OK(*Ask(*engine_, Short()).end);
  engine_->Cancel(cancelled.id());
  EXPECT_EQ(cancelled.Wait().end->status().code(), StatusCode::kCancelled);
  engine_->Shutdown();
  EXPECT_TRUE(EndsWith(left.Wait(), StatusCode::kUnavailable, "NOT_READY", "shutting down"));
}

TEST_P(UnderLoadTest, AHungStepFailsHealthUntilItEnds) {
  options_.hang_time = 10ms;
  ASSERT_OK(Start());
  std::promise<void> go_on;
  on_step_ = [thawed = go_on.get_future().share()](auto&&...) {
    thawed.wait();
    return absl::OkStatus();
  };
  std::this_thread::sleep_for(50ms);
  EXPECT_OK(engine_->health());  // An idle engine does not count as hung.
  const Call call(*engine_, Short(1));
  absl::Status health;
  while ((health = engine_->health()).ok()) std::this_thread::sleep_for(1ms);
  EXPECT_TRUE(EndsWith({.end = health}, StatusCode::kInternal, "ENGINE_FAULT", "hangs"));
  go_on.set_value();
  EXPECT_OK(*call.Wait().end);
  engine_->Shutdown();
  EXPECT_OK(engine_->health());
}

TEST_P(UnderLoadTest, LongStepsTakeFewRowsOfAPromptBesideAStream) {
  options_.max_batch_tokens = 256;
  ASSERT_OK(Start());
  std::vector<int> rows;
  on_step_ = [&rows](const StepBatch& batch, std::vector<SampledToken>&) {
    rows.push_back(batch.rows());
    if (batch.rows() > 2) std::this_thread::sleep_for(StepCostModel::kTargetStepTime * 1.1);
    return absl::OkStatus();
  };
  std::promise<Call> prompt;
  ASSERT_OK(engine_->Generate(Short(8), [&, first = true](const Event&) mutable {
    if (std::exchange(first, false)) prompt.set_value({*engine_, Repeating(1, 70)});
  }));
  EXPECT_OK(*prompt.get_future().get().Wait().end);
  engine_->Shutdown();
  EXPECT_EQ(std::ranges::max(rows), 1 + StepCostModel::kMinPromptRows);
}

INSTANTIATE_TEST_SUITE_P(Steps, UnderLoadTest, testing::Bool(), OverlapName);

// A step with one span of that many rows.
StepCostModel::Step Rows(const StepCostModel& costs, int rows, int first_position = 0) {
  return costs.Describe({.tokens = std::vector<int32_t>(rows),
                         .spans = {{.rows = rows, .first_position = first_position}}});
}

TEST(StepCostModel, FitsPromptRowsToTheDevice) {
  StepCostModel costs(1 << 30, 1 << 17);
  costs.Record(Rows(costs, 2048), 100ms);
  EXPECT_EQ(costs.prompt_rows(), 4096);
  costs.Record(Rows(costs, 1), 10ms);
  EXPECT_EQ(costs.prompt_rows(), 4096);
  costs.Record(Rows(costs, 2048), 60s);
  EXPECT_EQ(costs.prompt_rows(), StepCostModel::kMinPromptRows);
}

// 28 GB of weights on two cores take about 1 s for a single row, and 0.2 s for each of many rows.
TEST(StepCostModel, AllowsForASlowModelAndStillNoticesAHangOfAFastOne) {
  StepCostModel costs(28e9, 160e3);
  const StepCostModel::Step row = Rows(costs, 1), prompt = Rows(costs, 2048);
  EXPECT_GT(costs.TimeLimit(prompt.work), 2048 * 1s);
  costs.Record(prompt, 400s);
  EXPECT_GT(costs.TimeLimit(row.work), 10s);
  EXPECT_GT(costs.TimeLimit(Rows(costs, 2048, 100000).work), costs.TimeLimit(prompt.work) * 1.5);
  costs.Record(row, 1s);
  EXPECT_GT(costs.TimeLimit(prompt.work), 2048 * 1s);
  costs.Record(row, 10ms);
  EXPECT_LT(costs.TimeLimit(row.work), 1s);
}

TEST(StepCostModel, ASlidingLayerCostsNoMoreBeyondItsWindow) {
  const StepCostModel costs(1000, 1, {}, {.kv_bytes_per_token = 5, .window = 128});
  EXPECT_EQ(Rows(costs, 1, 99).work, 1000 + 100 + 5 * 100);
  EXPECT_EQ(Rows(costs, 1, 9999).work, 1000 + 10000 + 5 * 128);
}

TEST(StepCostModel, PricesADraftedRowByWhatWideStepsTake) {
  StepCostModel cpu(1 << 30, 0), gpu(1 << 30, 0);
  cpu.Record(Rows(cpu, 100), 500ms);
  cpu.Record(Rows(cpu, 1), 25ms);
  EXPECT_NEAR(cpu.DraftRowCost(), 0.25, 1e-9);  // 5 ms, and a quarter more for the head.
  cpu.Record(Rows(cpu, 1), 10s);
  EXPECT_GT(cpu.DraftRowCost(), 0.19) << "one slow step made rows cheap";

  gpu.Record(Rows(gpu, 2000), 100ms);
  gpu.Record({.rows = 64, .is_decode_only = true, .work = Rows(gpu, 64).work}, 10ms);
  EXPECT_NEAR(gpu.DraftRowCost(), 0.00625, 1e-9);
}

TEST(StepCostModel, LearnsThatAFewDraftedRowsCostLessUntilAnotherStreamJoins) {
  StepCostModel costs(1e9, 0);
  costs.Record({.rows = 100, .work = 100e9}, 2s);
  costs.Record({.rows = 1, .is_decode_only = true, .work = 1e9}, 100ms);
  ASSERT_NEAR(costs.DraftRowCost(), 0.25, 1e-9);
  for (int i = 0; i < 50; ++i) costs.Record({.rows = 5, .work = 5e9, .drafted_rows = 4}, 140ms);
  EXPECT_NEAR(costs.DraftRowCost(), 0.1, 0.02);
  costs.Record({.rows = 2, .is_decode_only = true, .work = 2e9}, 100ms);
  EXPECT_NEAR(costs.DraftRowCost(), 0.25, 1e-9);
}

// A row reads 2 GB of dense weights, and 1 GB of the 16 GB of experts. A second row would read
// 15/16 GB more.
TEST(StepCostModel, ChargesADraftedRowForTheExpertsThatItAloneReads) {
  StepCostModel costs(18e9, 0, {.bytes = 16'000'000'000, .chosen_share = 1.0 / 16});
  EXPECT_EQ(Rows(costs, 1).work, 3e9);
  costs.Record(Rows(costs, 2000), 40ms);
  costs.Record(Rows(costs, 1), 4ms);
  EXPECT_NEAR(costs.DraftRowCost(), 15.0 / 16 / 3, 1e-9);
  costs.Record({.rows = 64, .is_decode_only = true, .work = Rows(costs, 64).work}, 8ms);
  EXPECT_LT(costs.DraftRowCost(), 0.01);
  costs.Record(Rows(costs, 3), 4ms);  // One stream is left, which drafts in every step.
  EXPECT_GT(costs.DraftRowCost(), 0.1);
}

// The rows of one step may all choose the same experts, and those of the next may choose them all.
TEST(StepCostModel, AllowsForAStepThatReadsEveryExpert) {
  StepCostModel costs(18e9, 0, {.bytes = 16'000'000'000, .chosen_share = 1.0 / 16});
  const StepCostModel::Step step = Rows(costs, 16);
  costs.Record(step, 3s);  // For 3 GB of the 18.
  EXPECT_GE(costs.TimeLimit(step.work), 10 * 18s);
}

}  // namespace
}  // namespace reprise
