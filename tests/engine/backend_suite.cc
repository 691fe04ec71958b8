// The engine's promises that depend on the back end, above all that a request gives the same bits
// however it is scheduled. Every back end runs this suite. Software GPUs take some 10 ms for each
// row, so the requests are as short as each case allows.
#include <algorithm>
#include <iterator>
#include <set>
#include <vector>

#include "absl/strings/str_replace.h"
#include "kernels/arithmetic.h"
#include "tests/engine/expected_scores.h"
#include "tests/engine/harness.h"
#include "tests/engine/same_bits.h"
#include "tests/support/backends.h"
#include "tests/support/small_config.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

constexpr int kCrampedKvTokens = 7 * kPageTokens;
constexpr uint32_t kLongestOfEight = 13;  // Tokens in an answer.

// One request for each kind of sampling, with prompts from one token to over two pages. The first
// four each start on one page and soon need a second, so a cache of kCrampedKvTokens, in which
// those four can start together, forces a preemption.
std::vector<Request> EightRequests() {
  constexpr uint32_t kPromptTokens[] = {12, 15, 14, 16, 35, 1, 5, 20};
  const std::vector<SamplingFields> samplings = {
      {.temperature = 0},
      {.temperature = 1},
      {.temperature = 0, .repetition_penalty = 1.7F},
      {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F},
      {.temperature = 0, .presence_penalty = -2, .frequency_penalty = 0.3F},
      {.temperature = 1.5F, .min_p = 0.1F},
      {.temperature = 0.3F, .repetition_penalty = 0.6F, .frequency_penalty = 0.5F},
      {.temperature = 0}};
  std::vector<Request> requests;
  requests.reserve(samplings.size());
  for (uint32_t i = 0; i < samplings.size(); ++i) {
    requests.push_back({.input = RandomPrompt(i, kPromptTokens[i]),
                        .max_tokens = kLongestOfEight - i,
                        .ignore_eos = true,
                        .sampling = samplings[i],
                        .seed = i,
                        .logprobs = i});
  }
  return requests;
}

Request Hello(const SamplingFields& sampling, std::optional<uint64_t> seed = 1) {
  return {.input = {.prompt = "Hello"},
          .max_tokens = 8,
          .ignore_eos = true,
          .sampling = sampling,
          .seed = seed,
          .logprobs = 2};
}

class EngineOnBackend : public testing::TestWithParam<BackendUnderTest> {
 protected:
  void Start(EngineOptions options = {}, bool overlap = false,
             const Checkpoint& checkpoint = TinyCheckpoint()) {
    engine_.reset();
    options.kv_cache_tokens = options.kv_cache_tokens.value_or(1024);
    options.max_sequences = options.max_sequences.value_or(8);
    options.max_batch_tokens = options.max_batch_tokens.value_or(64);
    ASSERT_OK_AND_ASSIGN(auto backend, GetParam().create(options.backend_options));
    rounding_ = backend->info().rounding;
    ASSERT_OK_AND_ASSIGN(
        engine_, Engine::Create(options, checkpoint, SpyOn(std::move(backend), overlap, spy_)));
  }

  // Sends the requests together. Returns the most outputs that any step had, and the answers.
  std::pair<size_t, std::vector<Event>> AskAndWatch(std::span<const Request> requests) {
    size_t widest = 0;
    spy_.after_step = [&widest](const StepBatch& batch, std::vector<SampledToken>&) {
      widest = std::max(widest, batch.outputs.size());
      return absl::OkStatus();
    };
    std::vector<Event> answers = AskTogether(*engine_, requests);
    spy_.after_step = nullptr;
    return {widest, std::move(answers)};
  }

  Rounding rounding_;
  Spy spy_;
  std::unique_ptr<Engine> engine_;
};

TEST_P(EngineOnBackend, EightRequestsAtOnceGiveTheBitsThatEachGivesAlone) {
  const std::vector<Request> requests = EightRequests();
  ASSERT_NO_FATAL_FAILURE(Start());
  std::vector<Event> alone;
  std::set<std::vector<uint32_t>> distinct;
  for (const Request& request : requests) {
    alone.push_back(Ask(*engine_, request));
    ASSERT_EQ(alone.back().logprobs.size(), request.max_tokens);
    distinct.insert({alone.back().token_ids.begin(), alone.back().token_ids.begin() + 6});
  }
  ASSERT_EQ(distinct.size(), requests.size());

  // The next test has preemptions without overlap.
  for (const auto& [overlap, cramped] : {std::pair(false, false), {true, false}, {true, true}}) {
    SCOPED_TRACE(Cat("overlap ", overlap, ", cramped ", cramped));
    ASSERT_NO_FATAL_FAILURE(Start({.backend_options = {.threads = cramped ? 2 : 1},
                                   .max_batch_tokens = cramped ? 13 : 64,
                                   .kv_cache_tokens = cramped ? kCrampedKvTokens : 1024,
                                   .speculation = false},
                                  overlap));
    spy_.rows_on_unseen_samples = 0;
    const auto [widest, together] = AskAndWatch(requests);
    for (size_t i = 0; i < requests.size(); ++i) ExpectSameAnswer(together[i], alone[i]);
    EXPECT_GE(widest, cramped ? 2 : 8);
    EXPECT_EQ(engine_->stats().preemptions > 0, cramped);
    EXPECT_EQ(spy_.rows_on_unseen_samples > 0, overlap);
    ExpectIdle(*engine_);
  }
}

TEST_P(EngineOnBackend, AnAnswerKeepsItsBitsWhenBatchedChunkedCachedOrPreempted) {
  // Each request needs a new page for its third token. The first prompt is longer than one chunk of
  // attention.
  std::vector<Request> pair = {Hello({.temperature = 0}), Hello({.temperature = 1})};
  pair[0].input = RandomPrompt(10, 142);
  pair[1].input = RandomPrompt(20, 30);
  pair[0].max_tokens = pair[1].max_tokens = 6;
  ASSERT_NO_FATAL_FAILURE(Start({.max_batch_tokens = 160, .prefix_cache = false}));
  const std::vector<Event> alone = {Ask(*engine_, pair[0]), Ask(*engine_, pair[1])};
  const auto expect_same = [&](const char* how, const std::vector<Event>& answers,
                               const std::vector<int>& cached_tokens) {
    SCOPED_TRACE(how);
    for (size_t i = 0; i < pair.size(); ++i) {
      ASSERT_NO_FATAL_FAILURE(ExpectSameAnswer(answers[i], alone[i]));
      EXPECT_EQ(answers[i].end->value().cached_tokens, cached_tokens[i]);
    }
  };

  // A prompt of one token would count as a stream, and a step with streams takes only as many
  // prompt rows as the clock allows. With two tokens each, all prompts fit in the first step.
  std::vector<Request> crowd = pair;
  for (uint32_t i = 0; i < 64; ++i) {
    crowd.push_back(Hello({.temperature = i % 2 * 0.8F}, i));
    crowd.back().input = RandomPrompt(i, 2);
    crowd.back().max_tokens = 2;
  }
  ASSERT_NO_FATAL_FAILURE(Start({.backend_options = {.threads = 2},
                                 .max_sequences = 66,
                                 .max_batch_tokens = 300,
                                 .kv_cache_tokens = 4096}));
  const auto [widest, answers] = AskAndWatch(crowd);
  EXPECT_EQ(widest, 66);
  expect_same("among 64 others, on two threads", answers, {0, 0});
  expect_same("from a warm cache", AskTogether(*engine_, pair), {128, 16});

  // A later turn reads, as its prompt, pages that were written one generated token at a time.
  Request later = pair[0];
  std::vector<uint32_t>& prompt = later.input.prompt_token_ids;
  prompt.insert(prompt.end(), alone[0].token_ids.begin(), alone[0].token_ids.end() - 1);
  later.max_tokens = 1;
  const Event last = Ask(*engine_, later);
  EXPECT_EQ(last.end->value().cached_tokens, 144);
  EXPECT_TRUE(last.logprobs.at(0) == alone[0].logprobs.back());

  for (const bool prefix_cache : {true, false}) {
    ASSERT_NO_FATAL_FAILURE(Start({.max_batch_tokens = prefix_cache ? 100 : 127,
                                   .kv_cache_tokens = 12 * kPageTokens,
                                   .prefix_cache = prefix_cache}));
    expect_same("after a preemption", AskTogether(*engine_, pair), {0, 0});
    EXPECT_GT(engine_->stats().preemptions, 0);
  }
  for (const int rows : {1, 3, 17}) {
    SCOPED_TRACE(Cat("in chunks of ", rows));
    ASSERT_NO_FATAL_FAILURE(Start({.max_batch_tokens = rows}));
    const int which = rows < 17 ? 1 : 0;
    ExpectSameAnswer(Ask(*engine_, pair[which]), alone[which]);
  }
}

TEST_P(EngineOnBackend, AModelWithExpertsKeepsItsBitsHoweverScheduled) {
  ModelConfig config = SmallConfig({.architecture = "qwen3_moe"});
  config.experts = {.count = 4, .chosen = 2, .mlp_size = 32};
  ExpectSameBitsHoweverScheduled(GetParam(), config);
}

TEST_P(EngineOnBackend, AnFp8CacheKeepsItsBitsHoweverScheduled) {
  BackendUnderTest with_fp8 = GetParam();
  with_fp8.create = [create = GetParam().create](BackendOptions options) {
    options.kv_cache_type = KvCacheType::kFp8;
    return create(options);
  };
  ExpectSameBitsHoweverScheduled(with_fp8, SmallConfig());
}

TEST_P(EngineOnBackend, SlidingAndFullLayersKeepTheirBitsHoweverScheduled) {
  ModelConfig config = SmallConfig({.architecture = "mistral"});
  config.sliding_window = 20;
  config.full_layers = {1};
  ExpectSameBitsHoweverScheduled(GetParam(), config);
}

// Each request tends to repeat itself, so that drafts are accepted, and then by chance or by a
// penalty breaks off, so that some are rejected. The second crosses into a new chunk of attention.
std::vector<Request> RepetitiveRequests() {
  const std::vector<SamplingFields> samplings = {
      {.temperature = 0},
      {.temperature = 0,
       .repetition_penalty = 1.1F,
       .presence_penalty = -2,
       .frequency_penalty = 0.2F},
      {.temperature = 0.4F, .top_k = 3, .presence_penalty = -2, .frequency_penalty = 0.05F},
      {.temperature = 0.08F}};
  std::vector<Request> requests;
  requests.reserve(samplings.size());
  for (uint32_t i = 0; i < samplings.size(); ++i) {
    requests.push_back({.input = RandomPrompt(i, i == 1 ? 100 : 3),
                        .max_tokens = 40,
                        .ignore_eos = true,
                        .sampling = samplings[i],
                        .seed = i,
                        .logprobs = 2});
  }
  return requests;
}

TEST_P(EngineOnBackend, DraftsChangeNoBitOfAnAnswerNorOfTheCache) {
  const std::vector<Request> requests = RepetitiveRequests();
  ASSERT_NO_FATAL_FAILURE(Start({.speculation = false}));
  const std::vector<Event> plain = AskTogether(*engine_, requests);
  ASSERT_EQ(engine_->stats().drafts, 0);

  ASSERT_NO_FATAL_FAILURE(Start({.draft_row_cost = 0}));
  for (size_t i = 0; i < requests.size(); ++i) {
    SCOPED_TRACE(Cat("request ", i));
    const EngineStats before = engine_->stats();
    ExpectSameAnswer(Ask(*engine_, requests[i]), plain[i]);
    const EngineStats after = engine_->stats();
    const int64_t accepted = after.accepted_draft_tokens - before.accepted_draft_tokens;
    EXPECT_GT(accepted, 0);
    EXPECT_LT(accepted, after.draft_tokens - before.draft_tokens);

    Request later = requests[i];
    std::vector<uint32_t>& prompt = later.input.prompt_token_ids;
    prompt.insert(prompt.end(), plain[i].token_ids.begin(), plain[i].token_ids.end() - 1);
    later.max_tokens = 1;
    const Event last = Ask(*engine_, later);
    EXPECT_EQ(last.end->value().cached_tokens, (prompt.size() - 1) / kPageTokens * kPageTokens);
    EXPECT_TRUE(last.logprobs.at(0).top == plain[i].logprobs.back().top);
  }

  // Together, with two steps in flight and too few pages.
  ASSERT_NO_FATAL_FAILURE(
      Start({.max_sequences = 32, .kv_cache_tokens = 13 * kPageTokens, .draft_row_cost = 0}, true));
  const std::vector<Event> together = AskTogether(*engine_, requests);
  for (size_t i = 0; i < requests.size(); ++i) ExpectSameAnswer(together[i], plain[i]);
  EXPECT_GT(engine_->stats().accepted_draft_tokens, 0);
  EXPECT_GT(engine_->stats().preemptions, 0);
  ExpectIdle(*engine_);
}

TEST_P(EngineOnBackend, PromptLogprobsMatchTransformers) {
  ASSERT_NO_FATAL_FAILURE(Start());
  ExpectScores(*engine_, rounding_, kTinyScores);
}

TEST_P(EngineOnBackend, PromptLogprobsAreTheBitsThatTheTokensGotWhenGenerated) {
  Request request = Hello({.temperature = 1.2F, .presence_penalty = 1});
  request.input = RandomPrompt(1, 20);
  request.max_tokens = 40;
  request.logit_bias = {{5, 3}};
  ASSERT_NO_FATAL_FAILURE(Start());
  const Event generated = Ask(*engine_, request);
  Request scoring = {.input = request.input, .max_tokens = 0};
  std::ranges::copy(generated.token_ids, std::back_inserter(scoring.input.prompt_token_ids));

  // The cache has the first three pages of this prompt. Only the pages before the first row to be
  // scored can be reused.
  for (const auto& [start, cached] : {std::pair(20, 16), {32, 16}, {33, 32}, {59, 48}}) {
    scoring.prompt_logprobs = {.start = static_cast<uint32_t>(start), .top = 2};
    const Event scored = Ask(*engine_, scoring);
    EXPECT_TRUE(std::ranges::equal(scored.prompt_logprobs,
                                   std::span(generated.logprobs).subspan(start - 20)));
    EXPECT_EQ(scored.end->value().cached_tokens, cached);
  }
}

TEST_P(EngineOnBackend, ABiasForcesOrBansATokenAndLeavesLogprobsAlone) {
  ASSERT_NO_FATAL_FAILURE(Start());
  Request request = Hello({.temperature = 0});
  const Event plain = Ask(*engine_, request);
  request.logit_bias = {{plain.token_ids[0], -100}};
  const Event banned = Ask(*engine_, request);
  EXPECT_TRUE(banned.logprobs.at(0).chosen == plain.logprobs[0].top[1]);
  EXPECT_TRUE(banned.logprobs.at(0).top == plain.logprobs[0].top);
  request.logit_bias = {{'x', 3e38F}, {'y', 100}};
  EXPECT_EQ(Ask(*engine_, request).text, "xxxxxxxx");
}

constexpr char kPairsSchema[] = R"({"type": "array", "minItems": 5, "maxItems": 5, "items": {
    "type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"],
    "additionalProperties": false}})";

// A schema, a tool, a bias, two scored prompts and a plain request. White space is made unlikely,
// to keep the constrained answers short.
std::vector<Request> MixedRequests() {
  std::vector<Request> requests(6, Hello({.temperature = 1.5F, .frequency_penalty = 0.01F}));
  for (uint32_t i = 0; i < requests.size(); ++i) {
    requests[i].input = RandomPrompt(i, i < 3 ? 5 : 50);
    requests[i].seed = i;
    requests[i].max_tokens = i < 2 ? 100 : 20;
    requests[i].ignore_eos = i >= 2;
    if (i < 3) requests[i].logit_bias = {{' ', -4}, {'\n', -9}, {'\t', -9}, {'\r', -9}};
  }
  requests[0].json_schema = kPairsSchema;
  requests[1].input = {.messages = {{"user", "?"}}, .tools = {{.name = "f"}}};
  requests[1].tool_choice = ToolChoice::kRequired;
  requests[1].tool_name = "f";
  requests[3].max_tokens = 35;  // Its sixth page does not fit beside the first two requests.
  requests[3].prompt_logprobs = {.top = 3};
  requests[4].prompt_logprobs = {.start = 20};
  requests[4].max_tokens = 0;
  return requests;
}

TEST_P(EngineOnBackend, SchemasToolsBiasesAndScoresKeepTheirBitsInOneBatch) {
  Checkpoint checkpoint = TinyCheckpoint();
  checkpoint.config.max_context = 20 * kPageTokens;
  const std::vector<Request> requests = MixedRequests();
  ASSERT_NO_FATAL_FAILURE(Start({.prefix_cache = false, .speculation = false}, false, checkpoint));
  std::vector<Event> alone;
  alone.reserve(requests.size());
  for (const Request& request : requests) alone.push_back(Ask(*engine_, request));
  ASSERT_OK(*alone[0].end);
  EXPECT_EQ(alone[0].end->value().reason, FinishReason::kEos);
  std::string document = alone[0].text;
  std::erase_if(document, [](char c) { return c <= ' '; });
  EXPECT_EQ(absl::StrReplaceAll(document, {{"true", "B"}, {"false", "B"}}),
            R"([{"ok":B},{"ok":B},{"ok":B},{"ok":B},{"ok":B}])");
  ASSERT_OK(*alone[1].end);
  EXPECT_EQ(alone[1].end->value().reason, FinishReason::kToolCalls);
  EXPECT_EQ(alone[1].tool_calls.at(0).name, "f");
  EXPECT_EQ(alone[3].prompt_logprobs.size(), 49);
  EXPECT_EQ(alone[4].prompt_logprobs.size(), 30);

  for (const bool overlap : {false, true}) {
    ASSERT_NO_FATAL_FAILURE(Start({.max_batch_tokens = overlap ? 23 : 64,
                                   .kv_cache_tokens = overlap ? 20 * kPageTokens : 1024,
                                   .draft_row_cost = 0,
                                   .mask_wait = std::chrono::hours(1)},
                                  overlap, checkpoint));
    const int calls_at_load = spy_.loading_calls;
    int mixed_steps = 0, masked_drafts = 0;
    spy_.after_step = [&](const StepBatch& batch, std::vector<SampledToken>&) {
      const auto masked = std::ranges::count_if(
          batch.outputs, [](const auto& output) { return output.first_mask_word != kNoMask; });
      mixed_steps += masked > 0 && masked < std::ssize(batch.outputs) ? 1 : 0;
      masked_drafts += masked > 2 ? 1 : 0;
      return absl::OkStatus();
    };
    const std::vector<Event> together = AskTogether(*engine_, requests);
    engine_->Shutdown();
    spy_.after_step = nullptr;
    for (size_t i = 0; i < requests.size(); ++i) ExpectSameAnswer(together[i], alone[i]);
    EXPECT_GT(mixed_steps, 0);
    EXPECT_GT(masked_drafts, 0);
    EXPECT_EQ(engine_->stats().preemptions > 0, overlap);
    EXPECT_EQ(spy_.loading_calls, calls_at_load);
  }
}

TEST_P(EngineOnBackend, TrafficRecordsAllocatesAndUploadsNothing) {
  ASSERT_NO_FATAL_FAILURE(Start({.kv_cache_tokens = kCrampedKvTokens}));
  const int calls_at_load = spy_.loading_calls;
  const EngineStats at_load = engine_->stats();
  ASSERT_GT(calls_at_load, 0);
  ASSERT_GT(at_load.weight_upload_bytes, 0);

  for (const Event& answer : AskTogether(*engine_, EightRequests())) EXPECT_OK(*answer.end);

  const EngineStats stats = engine_->stats();
  EXPECT_EQ(spy_.loading_calls, calls_at_load);
  EXPECT_EQ(stats.weight_upload_bytes, at_load.weight_upload_bytes);
  EXPECT_EQ(stats.layer_recordings, 1);
  EXPECT_GE(stats.steps + stats.accepted_draft_tokens, kLongestOfEight);
  EXPECT_EQ(stats.layer_replays, stats.steps * TinyCheckpoint().config.layers);
}

TEST_P(EngineOnBackend, TheLikeliestTokenSurvivesExtremeSettings) {
  ASSERT_NO_FATAL_FAILURE(Start());
  const Event greedy = Ask(*engine_, Hello({.temperature = 0}));
  for (const TokenScores& scores : greedy.logprobs) EXPECT_TRUE(scores.chosen == scores.top.at(0));

  const std::vector<Request> requests = {Hello({.temperature = 1e-4F}),
                                         Hello({.temperature = 1e-12F}),
                                         Hello({.temperature = 1e-45F}),
                                         Hello({.top_k = 1}),
                                         Hello({.top_p = 0}),
                                         Hello({.top_p = 1e-4F}),
                                         Hello({.min_p = 1})};
  for (const Event& answer : AskTogether(*engine_, requests)) ExpectSameAnswer(answer, greedy);
  EXPECT_NE(Ask(*engine_, Hello({})).token_ids, greedy.token_ids);
}

TEST_P(EngineOnBackend, AHugeTopKIsNoLimit) {
  ASSERT_NO_FATAL_FAILURE(Start());
  const Event unlimited = Ask(*engine_, Hello({.top_k = 0}));
  ExpectSameAnswer(Ask(*engine_, Hello({.top_k = 1U << 31})), unlimited);
  ExpectSameAnswer(Ask(*engine_, Hello({.top_k = UINT32_MAX})), unlimited);
}

TEST_P(EngineOnBackend, TheReportedSeedReplaysTheAnswer) {
  ASSERT_NO_FATAL_FAILURE(Start());
  std::set<std::vector<uint32_t>> answers;
  for (const auto seed : std::vector<std::optional<uint64_t>>{0, UINT64_MAX, {}, {}}) {
    const Event answer = Ask(*engine_, Hello({.temperature = 2}, seed));
    ASSERT_OK_AND_ASSIGN(const Finish finish, *answer.end);
    EXPECT_TRUE(seed ? finish.seed == *seed : finish.seed < uint64_t{1} << 53);
    ExpectSameAnswer(Ask(*engine_, Hello({.temperature = 2}, finish.seed)), answer);
    answers.insert(answer.token_ids);
  }
  EXPECT_EQ(answers.size(), 4);
}

TEST_P(EngineOnBackend, APaddingRowOfTheVocabularyIsNeverSampled) {
  const ByteTokenizerFolder folder;
  Checkpoint checkpoint = TinyCheckpoint();
  checkpoint.folder = folder.path();
  ASSERT_NO_FATAL_FAILURE(Start({}, false, checkpoint));
  ASSERT_EQ(engine_->info().vocab_size, ByteTokenizerFolder::kVocabulary);

  // The model has more embedding rows than this tokenizer has tokens. A fifth of the rows are
  // padding, so 64 uniform draws from all rows would miss them less than once in a million.
  Request request = Hello({.temperature = 1e30F});
  request.max_tokens = 64;
  const Event answer = Ask(*engine_, request);
  ASSERT_EQ(answer.token_ids.size(), 64);
  EXPECT_LT(std::ranges::max(answer.token_ids), ByteTokenizerFolder::kVocabulary);
}

INSTANTIATE_TEST_SUITE_P(All, EngineOnBackend, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
