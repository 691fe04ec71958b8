// What the engine does while a token mask is held back. mask_suite.cc checks on every back end that
// the bits stay the same.
#include <thread>

#include "engine/base/status.h"
#include "engine/runtime/step_cost_model.h"
#include "tests/engine/mask_gate.h"
#include "tests/engine/scripted_engine.h"

namespace reprise {
namespace {

using absl::StatusCode;
using std::chrono::milliseconds;

Request Free(uint32_t tokens = 12) {
  return {.input = kHi,
          .max_tokens = tokens,
          .ignore_eos = true,
          .sampling = {.temperature = 1},
          .seed = 1};
}

Request Constrained(uint32_t tokens = 12) {
  Request request = Free(tokens);
  request.regex = "([a-m][n-z][0-9])+";
  return request;
}

// After its first token, "[", every mask follows 3,600 parses, which is too many for a quick
// worker.
Request Costly() {
  std::string arrays, strings;
  for (int i = 1; i <= 60; ++i) {
    arrays +=
        Cat(i > 1 ? "," : "",
            R"({"type": "array", "items": {"$ref": "#/d"}, "minItems": 1, "maxItems": )", i, "}");
    strings +=
        Cat(i > 1 ? "," : "", R"({"type": "string", "minLength": 9, "maxLength": )", 9 + i, "}");
  }
  Request request = Free(4);
  request.logit_bias = {{'[', 100}, {'"', 50}};
  request.json_schema = Cat(R"({"anyOf": [)", arrays, R"(], "d": {"anyOf": [)", strings, "]}}");
  return request;
}

// The parameter is whether steps overlap.
class LateMasks : public testing::TestWithParam<bool> {
 protected:
  void TearDown() override { gate_.Release(); }

  absl::Status Start() {
    ASSIGN_OR_RETURN(auto backend, CreateReferenceBackend({}));
    ASSIGN_OR_RETURN(engine_, Engine::Create(options_, TinyCheckpoint(),
                                             SpyOn(std::move(backend), GetParam(), spy_)));
    return absl::OkStatus();
  }

  // Starts `request`, and returns once its fourth mask is held.
  Call StartAndHold(const Request& request) {
    gate_.HoldAfter(3);
    Call call(*engine_, request);
    gate_.WaitUntilHolding();
    return call;
  }

  MaskGate gate_;
  EngineOptions options_ = {.max_sequences = 8,
                            .max_batch_tokens = 16,
                            .kv_cache_tokens = kTinyContext,
                            .observer = &gate_,
                            .speculation = false};
  Spy spy_;
  std::unique_ptr<Engine> engine_;
};

TEST_P(LateMasks, ALoneStreamWaitsWithoutWastingARowOrCountingAsHung) {
  options_.mask_wait = Clock::duration::zero();
  options_.hang_time = milliseconds(1);
  ASSERT_OK(Start());
  const Call call = StartAndHold(Constrained());
  // The sleep outlasts the watchdog's deadline for the step. A watchdog that was still armed would
  // then fail every check, and the loop below would not end.
  std::this_thread::sleep_for(milliseconds(200));
  while (!engine_->health().ok()) std::this_thread::yield();
  gate_.Release();
  EXPECT_OK(*call.Wait().end);
  EXPECT_EQ(engine_->stats().steps, 12);
  EXPECT_EQ(engine_->stats().late_masks, 0);
}

TEST_P(LateMasks, OtherConstrainedStreamsGoOn) {
  ASSERT_OK(Start());
  const Event alone = Ask(*engine_, Constrained());
  const Call held = StartAndHold(Constrained());
  const std::vector<Request> others(3, Constrained());
  for (const Event& other : AskTogether(*engine_, others))
    EXPECT_EQ(other.token_ids, alone.token_ids);
  gate_.Release();
  EXPECT_EQ(held.Wait().token_ids, alone.token_ids);
}

TEST_P(LateMasks, SlowOnesTakeNoWorkerFromQuickOnes) {
  ASSERT_OK(Start());
  const Event costly_alone = Ask(*engine_, Costly());
  ASSERT_OK(*costly_alone.end);
  gate_.HoldAfter(0, /*only_slow=*/true);
  std::vector<Call> costly;
  costly.reserve(6);
  for (int i = 0; i < 6; ++i) costly.emplace_back(*engine_, Costly());
  gate_.WaitUntilHolding();
  EXPECT_EQ(Ask(*engine_, Constrained()).token_ids.size(), 12);
  EXPECT_EQ(engine_->stats().running, 6);
  gate_.Release();
  for (const Call& call : costly) EXPECT_EQ(call.Wait().token_ids, costly_alone.token_ids);
}

TEST_P(LateMasks, ACancelOrADeadlineDoesNotWaitForTheMask) {
  ASSERT_OK(Start());
  const Call call = StartAndHold(Constrained());
  Request expired = Free();
  expired.deadline = Clock::now();
  EXPECT_TRUE(absl::IsDeadlineExceeded(Ask(*engine_, expired).end->status()));
  engine_->Cancel(call.id());
  const Event cancelled = call.Wait();
  EXPECT_TRUE(absl::IsCancelled(cancelled.end->status()));
  EXPECT_EQ(cancelled.token_ids.size(), 3);
  EXPECT_OK(*Ask(*engine_, Constrained()).end);
  ExpectIdle(*engine_);
}

TEST_P(LateMasks, ShutdownDoesNotWaitForTheMask) {
  ASSERT_OK(Start());
  const Call call = StartAndHold(Constrained());
  engine_->Shutdown();
  EXPECT_TRUE(EndsWith(call.Wait(), StatusCode::kUnavailable, "NOT_READY", "shutting down"));
}

TEST_P(LateMasks, AStreamThatIsPreemptedMeanwhileKeepsItsAnswer) {
  ASSERT_OK(Start());
  const Event alone = Ask(*engine_, Constrained());
  const Call call = StartAndHold(Constrained());
  engine_->Suspend(call.id());
  EXPECT_OK(
      *Ask(*engine_, {.input = {.prompt_token_ids = Ids(kTinyContext - 2, 7)}, .max_tokens = 1})
           .end);
  EXPECT_EQ(engine_->stats().preemptions, 1);
  engine_->Resume(call.id());
  EXPECT_OK(*Ask(*engine_, Free()).end);
  gate_.Release();
  EXPECT_EQ(call.Wait().token_ids, alone.token_ids);
}

TEST_P(LateMasks, DraftsKeepTheAnswerWhenNoStepWaitsForAMask) {
  options_.speculation = true;
  options_.draft_row_cost = 0;
  options_.mask_wait = Clock::duration::zero();
  ASSERT_OK(Start());
  Request request = Free(60);
  request.regex = "(abcdefg[xy])+";
  request.speculation = false;
  const Event plain = Ask(*engine_, request);
  request.speculation = true;
  EXPECT_EQ(Ask(*engine_, request).token_ids, plain.token_ids);
  EXPECT_GT(engine_->stats().accepted_draft_tokens, 0);
  const std::vector<Request> requests = {request, Free(60), request};
  const std::vector<Event> together = AskTogether(*engine_, requests);
  EXPECT_EQ(together[0].token_ids, plain.token_ids);
  EXPECT_EQ(together[2].token_ids, plain.token_ids);
}

TEST_P(LateMasks, AFailureOfTheBackEndBetweenBodyAndTailEndsEveryRequest) {
  ASSERT_OK(Start());
  spy_.after_step = [steps = 0](auto&&...) mutable {
    return ++steps == 3 ? absl::InternalError("lost") : absl::OkStatus();
  };
  EXPECT_TRUE(
      EndsWith(Ask(*engine_, Constrained()), StatusCode::kInternal, "ENGINE_FAULT", "lost"));
}

INSTANTIATE_TEST_SUITE_P(Steps, LateMasks, testing::Bool(), OverlapName);

TEST(MaskWait, IsHalfOfTheLeastThatTheStepCanTake) {
  const StepCostModel::Step streams = {.rows = 4, .is_decode_only = true, .work = 4000};
  StepCostModel costs(1000, 1);
  EXPECT_EQ(costs.MaskWait(streams), std::chrono::microseconds(500));
  costs.Record(streams, std::chrono::microseconds(15625));  // 1/64 s
  costs.Record({.rows = 64, .work = 64000}, milliseconds(125));
  const auto in_seconds = [&](const StepCostModel::Step& step) {
    return std::chrono::duration<double>(costs.MaskWait(step)).count();
  };
  EXPECT_NEAR(in_seconds(streams), 1.0 / 128, 1e-6);
  EXPECT_NEAR(in_seconds({.rows = 32, .work = 32000}), 1.0 / 32, 1e-6);
  // A GPU may run this step as fast as the one of 64 rows.
  const StepCostModel::Step prompt = {.rows = 2048, .work = 2048000};
  EXPECT_NEAR(in_seconds(prompt), 1.0 / 16, 1e-6);
  costs.Record(prompt, milliseconds(4000));
  EXPECT_NEAR(in_seconds(prompt), 0.1, 1e-6);
}

}  // namespace
}  // namespace reprise
