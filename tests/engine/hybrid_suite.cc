// A model with recurrent layers gives the same bits on every back end when rows are taken back, and
// when it resumes from snapshots. Software GPUs are slow, so the requests are short.
#include <vector>

#include "engine/checkpoint/random.h"
#include "tests/engine/harness.h"
#include "tests/engine/mask_gate.h"
#include "tests/engine/same_bits.h"
#include "tests/support/backends.h"
#include "tests/support/small_config.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

// One token is so likely that drafts of it are accepted, and now and then rejected.
Request Repetitive(uint32_t seed, uint32_t prompt_tokens) {
  Request request = Sampled(seed, prompt_tokens, 36);
  request.logit_bias = {{'a', 8}};
  return request;
}

class HybridOnBackend : public testing::TestWithParam<BackendUnderTest> {
 protected:
  void TearDown() override { gate_.Release(); }

  void Start(EngineOptions options, bool overlap = false) {
    engine_.reset();
    options.max_sequences = 4;
    options.max_batch_tokens = options.max_batch_tokens.value_or(64);
    options.kv_cache_tokens = options.kv_cache_tokens.value_or(512);
    options.observer = &gate_;
    const Checkpoint checkpoint = RandomCheckpoint(SmallHybridConfig(), Encoding::kBf16);
    ASSERT_OK_AND_ASSIGN(auto backend, GetParam().create({}));
    ASSERT_OK_AND_ASSIGN(
        engine_, Engine::Create(options, checkpoint, SpyOn(std::move(backend), overlap, spy_)));
  }

  // Runs each request alone, with one state, no draft and no cache.
  void RunAlone(const std::vector<Request>& requests) {
    ASSERT_NO_FATAL_FAILURE(Start({.states = 1, .prefix_cache = false, .speculation = false}));
    for (const Request& request : requests) alone_.push_back(Ask(*engine_, request));
  }

  MaskGate gate_;
  Spy spy_;
  std::unique_ptr<Engine> engine_;
  std::vector<Event> alone_;
};

TEST_P(HybridOnBackend, KeepsItsBitsHoweverScheduled) {
  ExpectSameBitsHoweverScheduled(GetParam(), SmallHybridConfig());
}

TEST_P(HybridOnBackend, DraftsMasksAndScoresKeepTheirBitsWithTooFewPagesAndStates) {
  std::vector<Request> requests = {Repetitive(1, 26), Repetitive(2, 12), Repetitive(3, 3),
                                   Sampled(1, 40, 4)};
  requests[1].regex = "[ab]+";
  requests[1].logit_bias['b'] = 6;
  requests[1].logit_bias[kTinyEos] = -100;
  requests[3].prompt_logprobs = {.start = 20, .top = 1};
  ASSERT_NO_FATAL_FAILURE(RunAlone(requests));
  ASSERT_EQ(alone_[3].prompt_logprobs.size(), 20);

  for (const bool overlap : {false, true}) {
    SCOPED_TRACE(overlap ? "with overlap" : "without overlap");
    ASSERT_NO_FATAL_FAILURE(Start({.max_batch_tokens = 23,
                                   .kv_cache_tokens = 6 * kPageTokens,
                                   .states = 3,
                                   .draft_row_cost = 0,
                                   .mask_wait = std::chrono::hours(1)},
                                  overlap));
    const std::vector<Event> together = AskTogether(*engine_, requests);
    for (size_t i = 0; i < requests.size(); ++i) ExpectSameAnswer(together[i], alone_[i]);
    const EngineStats stats = engine_->stats();
    EXPECT_GT(stats.accepted_draft_tokens, 0);
    EXPECT_LT(stats.accepted_draft_tokens, stats.draft_tokens);
    EXPECT_GT(stats.preemptions, 0);
    EXPECT_GT(stats.snapshots, 0);
    ExpectIdle(*engine_);
  }
}

TEST_P(HybridOnBackend, ALateMaskChangesNoBit) {
  std::vector<Request> requests = {Sampled(1, 3, 8), Sampled(2, 3, 4)};
  requests[0].regex = "([a-m][n-z][0-9])+";
  ASSERT_NO_FATAL_FAILURE(RunAlone(requests));
  ASSERT_NO_FATAL_FAILURE(
      Start({.states = 2, .speculation = false, .mask_wait = Clock::duration::zero()}, true));
  // The prompt's mask, and then a stream's.
  for (const int held : {0, 4}) {
    const int64_t late_before = engine_->stats().late_masks;
    gate_.HoldAfter(held);
    const Call constrained(*engine_, requests[0]);
    gate_.WaitUntilHolding();
    ExpectSameAnswer(Ask(*engine_, requests[1]), alone_[1]);
    gate_.Release();
    ExpectSameAnswer(constrained.Wait(), alone_[0]);
    EXPECT_GT(engine_->stats().late_masks, late_before);
  }
}

TEST_P(HybridOnBackend, ANextTurnResumesFromASnapshotWithOrWithoutTheLastAnswer) {
  const Request first = Repetitive(1, 34);
  ASSERT_NO_FATAL_FAILURE(RunAlone({first}));
  Request keeps = Sampled(1, 34, 2);
  std::vector<uint32_t>& history = keeps.input.prompt_token_ids;
  history.insert(history.end(), alone_[0].token_ids.begin(), alone_[0].token_ids.end());
  history.push_back('?');
  // It lacks the first prompt's last four tokens, and so the last page boundary.
  Request strips = Sampled(1, 30, 2);
  strips.input.prompt_token_ids.resize(38, '?');
  const Event keeps_cold = Ask(*engine_, keeps), strips_cold = Ask(*engine_, strips);

  ASSERT_NO_FATAL_FAILURE(Start({.states = 4, .draft_row_cost = 0}, /*overlap=*/true));
  ExpectSameAnswer(Ask(*engine_, first), alone_[0]);
  const Event keeps_warm = Ask(*engine_, keeps), strips_warm = Ask(*engine_, strips);
  ASSERT_NO_FATAL_FAILURE(ExpectSameAnswer(keeps_warm, keeps_cold));
  ASSERT_NO_FATAL_FAILURE(ExpectSameAnswer(strips_warm, strips_cold));
  EXPECT_EQ(keeps_warm.end->value().cached_tokens, 64);
  EXPECT_EQ(strips_warm.end->value().cached_tokens, 16);
}

INSTANTIATE_TEST_SUITE_P(All, HybridOnBackend, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
