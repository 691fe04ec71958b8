// Steps overlap beside constrained streams, and a late mask changes no bit. Every back end runs
// this suite.
#include <algorithm>
#include <chrono>
#include <vector>

#include "tests/engine/harness.h"
#include "tests/engine/mask_gate.h"
#include "tests/support/backends.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr int kTokens = 10;
constexpr Clock::duration kForever = std::chrono::hours(1);

Request Free(uint64_t seed) {
  return {.input = {.prompt = "Hi"},
          .max_tokens = kTokens,
          .ignore_eos = true,
          .sampling = {.temperature = 1.5F, .frequency_penalty = 0.5F},
          .seed = seed,
          .logprobs = 2};
}

// Each mask differs from the one before, so a mask in the wrong step gives a forbidden token.
Request Constrained(uint64_t seed) {
  Request request = Free(seed);
  request.regex = "([a-m][n-z][0-9])+";
  return request;
}

void ExpectSameBits(const Event& found, const Event& expected) {
  ASSERT_OK(*found.end);
  EXPECT_EQ(found.token_ids.size(), kTokens);
  EXPECT_EQ(found.token_ids, expected.token_ids);
  EXPECT_TRUE(found.logprobs == expected.logprobs);
}

class MasksOnBackend : public testing::TestWithParam<BackendUnderTest> {
 protected:
  void TearDown() override { gate_.Release(); }

  void Start(bool overlap, Clock::duration mask_wait) {
    engine_.reset();
    ASSERT_OK_AND_ASSIGN(auto backend, GetParam().create({}));
    ASSERT_OK_AND_ASSIGN(
        engine_, Engine::Create({.max_sequences = 4,
                                 .max_batch_tokens = 8,
                                 .kv_cache_tokens = 256,
                                 .observer = &gate_,
                                 .speculation = false,
                                 .mask_wait = mask_wait},
                                TinyCheckpoint(), SpyOn(std::move(backend), overlap, spy_)));
    spy_.rows_on_unseen_samples = 0;
  }

  MaskGate gate_;
  Spy spy_;
  std::unique_ptr<Engine> engine_;
};

TEST_P(MasksOnBackend, EveryStepOverlapsBesideConstrainedStreamsAndKeepsItsBits) {
  const std::vector<Request> requests = {Constrained(1), Constrained(2), Free(3)};
  ASSERT_NO_FATAL_FAILURE(Start(/*overlap=*/false, kForever));
  std::vector<Event> alone(requests.size());
  std::ranges::transform(requests, alone.begin(),
                         [&](const Request& r) { return Ask(*engine_, r); });
  EXPECT_EQ(spy_.rows_on_unseen_samples, 0);

  // First with only constrained streams, and then with a free one too.
  for (const int streams : {2, 3}) {
    ASSERT_NO_FATAL_FAILURE(Start(/*overlap=*/true, kForever));
    const std::vector<Event> together = AskTogether(*engine_, std::span(requests).first(streams));
    for (int i = 0; i < streams; ++i) ExpectSameBits(together[i], alone[i]);
    EXPECT_EQ(engine_->stats().steps, kTokens);
    EXPECT_EQ(spy_.rows_on_unseen_samples, streams * (kTokens - 1));
  }
}

TEST_P(MasksOnBackend, ALateMaskDelaysOnlyItsOwnStreamAndChangesNoBit) {
  for (const bool overlap : {false, true}) {
    ASSERT_NO_FATAL_FAILURE(Start(overlap, /*mask_wait=*/{}));
    const Event constrained_alone = Ask(*engine_, Constrained(1));
    const Event free_alone = Ask(*engine_, Free(2));
    // The prompt's mask, and then a stream's.
    for (const int held : {0, 4}) {
      const EngineStats before = engine_->stats();
      gate_.HoldAfter(held);
      const Call constrained(*engine_, Constrained(1));
      gate_.WaitUntilHolding();
      ExpectSameBits(Ask(*engine_, Free(2)), free_alone);
      EXPECT_EQ(engine_->stats().generation_tokens - before.generation_tokens, held + kTokens);

      gate_.Release();
      ExpectSameBits(constrained.Wait(), constrained_alone);
      // Only the step that waited for the mask was wasted.
      EXPECT_EQ(engine_->stats().steps - before.steps, 2 * kTokens + 1);
      EXPECT_EQ(engine_->stats().late_masks - before.late_masks, 1);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, MasksOnBackend, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
