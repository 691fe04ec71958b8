// Draft models and drafting layers change no bit, on every back end. At these temperatures a random
// model's tokens depend mostly on the noise that its drafter shares, so many drafts are accepted,
// and the lookup in a request's own tokens finds none.
#include <map>

#include "engine/checkpoint/random.h"
#include "tests/engine/engine_fixture.h"
#include "tests/support/small_config.h"

namespace reprise {
namespace {

class DraftersOnBackend : public EngineFixture {
 protected:
  void UseHybridWithDraftingLayer() {
    checkpoint_ = RandomCheckpoint(SmallHybridConfig(), Encoding::kBf16);
    checkpoint_.has_drafting_layer = true;
  }

  // The requests have a schema, an adapter and penalties, and too few pages to run together.
  void ExpectDraftsChangeNoBit() {
    std::vector<Request> requests = {Sampled(1, 26, 14), Sampled(2, 12, 12), Sampled(3, 9, 12)};
    requests[0].adapter = "a";
    requests[1].regex = "[a-z ]{40}";
    requests[2].sampling.presence_penalty = 1;
    EngineOptions options = {
        .adapters = {{"a", "random:2"}}, .max_context = 5 * kPageTokens, .speculation = false};
    ASSERT_NO_FATAL_FAILURE(Start(options));
    const std::vector<Event> plain = AskOneByOne(requests);
    const std::string fingerprint = engine_->info().fingerprint;

    options.speculation = true;
    options.kv_cache_tokens = 5 * kPageTokens;
    options.draft_row_cost = 0;
    for (const bool overlap : {false, true}) {
      SCOPED_TRACE(overlap ? "with overlap" : "without overlap");
      ASSERT_NO_FATAL_FAILURE(Start(options, overlap));
      ASSERT_NE(engine_->info().drafter, EngineInfo::Drafter::kNone);
      EXPECT_EQ(engine_->info().fingerprint, fingerprint);
      ExpectSameTogether(requests, plain);
      EXPECT_GT(engine_->stats().accepted_draft_tokens, 0);
      EXPECT_LT(engine_->stats().accepted_draft_tokens, engine_->stats().draft_tokens);
    }
  }
};

TEST_P(DraftersOnBackend, ADraftModelChangesNoBit) {
  draft_ = RandomCheckpoint(SmallConfig({.layers = 1}), Encoding::kBf16);
  ExpectDraftsChangeNoBit();
}

TEST_P(DraftersOnBackend, TheDraftingLayerChangesNoBit) {
  UseHybridWithDraftingLayer();
  ExpectDraftsChangeNoBit();
}

// A wrong page, state or position in the draft model would not show in any answer.
TEST_P(DraftersOnBackend, AModelThatDraftsForItselfIsAlwaysRight) {
  ModelConfig sliding = SmallConfig({.architecture = "mistral", .layers = 1});
  sliding.sliding_window = 20;
  for (const ModelConfig& config : {sliding, SmallHybridConfig()}) {
    SCOPED_TRACE(config.architecture);
    draft_ = checkpoint_ = RandomCheckpoint(config, Encoding::kBf16);
    ASSERT_NO_FATAL_FAILURE(Start({.draft_row_cost = 0}, /*overlap=*/true));
    AskTogether(*engine_, std::vector{Sampled(1, 25, 28), Sampled(2, 3, 12)});
    EXPECT_GT(engine_->stats().draft_tokens, 15);
    EXPECT_EQ(engine_->stats().accepted_draft_tokens, engine_->stats().draft_tokens);
  }
}

// Nor would a wrong row of the model, or a rejected guess's keys, in the drafting layer.
TEST_P(DraftersOnBackend, TheDraftingLayersGuessDependsOnlyOnTheTokensBeforeIt) {
  UseHybridWithDraftingLayer();
  ASSERT_NO_FATAL_FAILURE(Start({.draft_row_cost = 0}));
  std::map<int, std::vector<float>> first_guesses;  // Their scores, by position.
  spy_.after_step = [&](const StepBatch& batch, std::vector<SampledToken>& samples) {
    if (!samples.empty() && batch.outputs[0].settings.top_logprobs == 0 &&
        !IsPreviousSample(batch.tokens[0])) {
      first_guesses[batch.outputs[0].position].push_back(samples[0].logprob);
    }
    return absl::OkStatus();
  };
  Request request = Sampled(1, 10, 20);
  const Event answer = Ask(*engine_, request);
  ASSERT_GT(engine_->stats().accepted_draft_tokens, 0);
  ASSERT_LT(engine_->stats().accepted_draft_tokens, engine_->stats().draft_tokens);

  std::vector<uint32_t> tokens = request.input.prompt_token_ids;
  tokens.insert(tokens.end(), answer.token_ids.begin(), answer.token_ids.end());
  request.max_tokens = 3;
  ASSERT_GE(first_guesses.size(), 4);
  for (const auto& [position, scores] : std::map(first_guesses)) {
    request.input.prompt_token_ids.assign(tokens.begin(), tokens.begin() + position);
    const size_t before = first_guesses[position].size();
    Ask(*engine_, request);
    EXPECT_EQ(first_guesses[position].at(before), scores[0]) << "position " << position;
  }
  engine_.reset();
}

INSTANTIATE_TEST_SUITE_P(All, DraftersOnBackend, testing::ValuesIn(BackendsUnderTest()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace reprise
