#include "tests/engine/same_bits.h"

#include <memory>
#include <utility>
#include <vector>

#include "engine/checkpoint/random.h"
#include "gtest/gtest.h"
#include "tests/engine/harness.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr int kWindow = 20;  // A row sees up to three pages.
constexpr int kRoomyTokens = 1024;
// Both requests can start with this many in the pools that limit them, but they cannot both end.
constexpr int kCrampedTokens = 5 * kPageTokens;

class TwoRequests {
 public:
  TwoRequests(const BackendUnderTest& backend, const ModelConfig& config)
      : backend_(backend), checkpoint_(RandomCheckpoint(config, Encoding::kBf16)) {
    // With a window, the first answer crosses into a new chunk of attention.
    for (const uint32_t prompt_tokens : {slides() ? 120 : 40, 14}) {
      requests_.push_back({.input = RandomPrompt(prompt_tokens, prompt_tokens),
                           .max_tokens = 24,
                           .ignore_eos = true,
                           .sampling = {.temperature = 1},
                           .seed = prompt_tokens,
                           .logprobs = 2});
    }
  }

  void RunAlone() {
    ASSERT_NO_FATAL_FAILURE(Start({.kv_window_tokens = kRoomyTokens, .prefix_cache = false}));
    alone_ = {Ask(*engine_, requests_[0]), Ask(*engine_, requests_[1])};
  }

  void RunBatchedAndThenCached() {
    ASSERT_NO_FATAL_FAILURE(Start({.kv_window_tokens = 11 * kPageTokens}));
    EXPECT_EQ(engine_->info().kv_window_tokens, slides() ? 11 * kPageTokens : 0);
    ExpectSameTogether("batched", 0);
    ExpectSameTogether("cached", slides() ? 112 : 32);
  }

  void RunChunked() {
    SCOPED_TRACE("chunked");
    ASSERT_NO_FATAL_FAILURE(Start({.max_batch_tokens = 7, .kv_window_tokens = 3 * kPageTokens}));
    ExpectSameAnswer(Ask(*engine_, requests_[0]), alone_[0]);
  }

  void RunPreempted() {
    ASSERT_NO_FATAL_FAILURE(Start({.kv_cache_tokens = slides() ? kRoomyTokens : kCrampedTokens,
                                   .kv_window_tokens = kCrampedTokens,
                                   .states = 3,
                                   .speculation = false},
                                  /*overlap=*/true));
    ExpectSameTogether("preempted", 0);
    EXPECT_GT(engine_->stats().preemptions, 0);
    EXPECT_EQ(engine_->stats().snapshots > 0, checkpoint_.config.delta_net.has_value());
    ExpectIdle(*engine_);
  }

 private:
  bool slides() const { return checkpoint_.config.sliding_window > 0; }

  void Start(EngineOptions options, bool overlap = false) {
    engine_.reset();
    options.max_sequences = 2;
    options.max_batch_tokens = options.max_batch_tokens.value_or(160);
    options.kv_cache_tokens = options.kv_cache_tokens.value_or(kRoomyTokens);
    ASSERT_OK_AND_ASSIGN(auto backend, backend_.create(options.backend_options));
    ASSERT_OK_AND_ASSIGN(
        engine_, Engine::Create(options, checkpoint_, SpyOn(std::move(backend), overlap, spy_)));
  }

  void ExpectSameTogether(const char* how, int cached_tokens_of_first) {
    SCOPED_TRACE(how);
    const std::vector<Event> answers = AskTogether(*engine_, requests_);
    for (size_t i = 0; i < answers.size(); ++i) {
      ASSERT_NO_FATAL_FAILURE(ExpectSameAnswer(answers[i], alone_[i]));
    }
    EXPECT_EQ(answers[0].end->value().cached_tokens, cached_tokens_of_first);
  }

  const BackendUnderTest& backend_;
  Checkpoint checkpoint_;
  std::vector<Request> requests_;
  std::vector<Event> alone_;
  Spy spy_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace

Input RandomPrompt(uint32_t seed, uint32_t tokens) {
  Input input;
  for (uint32_t p = 0; p < tokens; ++p) {
    input.prompt_token_ids.push_back(MixBits(seed * 100 + p) % kTinyVocabulary);
  }
  return input;
}

Request Sampled(uint32_t seed, uint32_t prompt_tokens, uint32_t tokens) {
  return {.input = RandomPrompt(seed, prompt_tokens),
          .max_tokens = tokens,
          .ignore_eos = true,
          .sampling = {.temperature = 1},
          .seed = seed,
          .logprobs = 2};
}

void ExpectSameAnswer(const Event& found, const Event& expected) {
  ASSERT_OK(*expected.end);
  ASSERT_OK(*found.end);
  EXPECT_EQ(found.token_ids, expected.token_ids);
  EXPECT_TRUE(found.logprobs == expected.logprobs);
  EXPECT_TRUE(found.prompt_logprobs == expected.prompt_logprobs);
  EXPECT_EQ(found.text, expected.text);
  EXPECT_EQ(found.embedding, expected.embedding);
  EXPECT_TRUE(found.tool_calls == expected.tool_calls);
}

void ExpectSameBitsHoweverScheduled(const BackendUnderTest& backend, ModelConfig config) {
  config.embedding_rows = kTinyVocabulary;
  config.max_context = kTinyContext;
  if (config.sliding_window > 0) config.sliding_window = kWindow;
  TwoRequests requests(backend, config);
  ASSERT_NO_FATAL_FAILURE(requests.RunAlone());
  requests.RunBatchedAndThenCached();
  requests.RunChunked();
  requests.RunPreempted();
}

}  // namespace reprise
