// How an answer ends, fails and is counted when one step gives it several tokens.
#include <string>

#include "tests/engine/scripted_engine.h"

namespace reprise {
namespace {

const std::string kVerse = "Sphinx of black quartz, judge my vow; pack five dozen liquor jugs.";

struct TokenGapObserver final : Observer {
  std::vector<Clock::duration> later_tokens;

  void OnLaterToken(Clock::duration since_previous) override {
    later_tokens.push_back(since_previous);
  }
};

class SpeculationTest : public ScriptedEngine {
 protected:
  ~SpeculationTest() override { engine_.reset(); }

  // Makes the model sample text[p] for position p, whatever the prompt. Unlike a script, this is
  // not used up by the outputs of a rejected draft.
  void StartReciting(std::vector<int32_t> text) {
    options_.speculation = true;
    options_.draft_row_cost = 0;
    options_.observer = &gaps_;
    text.resize(kTinyContext, '.');
    engine_.reset();
    on_step_ = [text](const StepBatch& batch, std::vector<SampledToken>& samples) {
      for (size_t i = 0; i < samples.size(); ++i) {
        samples[i].token = text[batch.outputs[i].position + 1];
      }
      return absl::OkStatus();
    };
    ASSERT_OK(Start());
  }

  // Makes the model repeat a prompt of kVerse, but with `replacement` at `index`.
  void StartQuoting(size_t index = 0, int32_t replacement = 'S') {
    const std::string twice = kVerse + kVerse;
    std::vector<int32_t> text(twice.begin(), twice.end());
    text[kVerse.size() + index] = replacement;
    StartReciting(std::move(text));
  }

  // Sends `request` with and without drafts. Expects equal answers, and that drafts were accepted.
  Event Quote(Request request) {
    if (request.input.prompt_token_ids.empty()) request.input.prompt = kVerse;
    const int64_t accepted = engine_->stats().accepted_draft_tokens;
    const Event drafted = Ask(*engine_, request);
    EXPECT_GT(engine_->stats().accepted_draft_tokens, accepted + 10);
    request.speculation = false;
    const Event plain = Ask(*engine_, request);
    EXPECT_EQ(drafted.text, plain.text);
    EXPECT_EQ(drafted.token_ids, plain.token_ids);
    EXPECT_EQ(drafted.end->status(), plain.end->status());
    return drafted;
  }

  TokenGapObserver gaps_;
};

// It tries more consecutive lengths than a draft has tokens, so every offset in a draft is hit.
TEST_P(SpeculationTest, AnAnswerEndsInTheMiddleOfADraft) {
  ASSERT_NO_FATAL_FAILURE(StartQuoting());
  for (uint32_t length = 40; length < 57; ++length) {
    const Event cut = Quote({.max_tokens = length});
    EXPECT_EQ(cut.text, kVerse.substr(0, length));
    EXPECT_EQ(cut.end->value().reason, FinishReason::kMaxTokens);

    const Event stopped = Quote({.stop = {kVerse.substr(length, 5)}});
    EXPECT_EQ(stopped.text, kVerse.substr(0, length));
    EXPECT_EQ(stopped.end->value().output_tokens, length + 5);
  }
  EXPECT_EQ(Quote({.stop_token_ids = {';'}}).text, "Sphinx of black quartz, judge my vow");
}

TEST_P(SpeculationTest, ADraftedEosEndsTheAnswerAndSoDoesTheContext) {
  const Ids verse = Bytes(kVerse.substr(0, 40)) + Ids{kTinyEos} + Bytes(kVerse.substr(40));
  const Ids twice = verse + verse;
  options_.max_context = verse.size() + 50;
  ASSERT_NO_FATAL_FAILURE(StartReciting({twice.begin(), twice.end()}));
  const Event ended = Quote({.input = {.prompt_token_ids = verse}});
  EXPECT_EQ(ended.text, kVerse.substr(0, 40));
  EXPECT_EQ(ended.end->value().reason, FinishReason::kEos);

  const Event full = Quote({.input = {.prompt_token_ids = verse}, .ignore_eos = true});
  EXPECT_EQ(full.text, kVerse.substr(0, 49));
  EXPECT_EQ(full.end->value().reason, FinishReason::kContextFull);
}

TEST_P(SpeculationTest, TheTokensBeforeAFailedSampleAreSent) {
  ASSERT_NO_FATAL_FAILURE(StartQuoting(45, SampledToken::kNotFinite));
  const Event answer = Quote({});
  EXPECT_EQ(answer.text, kVerse.substr(0, 45));
  EXPECT_TRUE(EndsWith(answer, absl::StatusCode::kInternal, "ENGINE_FAULT", "not finite"));
}

TEST_P(SpeculationTest, TheTokensOfAStepShareItsTimeAndAreCounted) {
  ASSERT_NO_FATAL_FAILURE(StartQuoting(34, '!'));
  const Event answer = Ask(*engine_, {.input = {.prompt = kVerse}, .max_tokens = 60});
  EXPECT_EQ(answer.text, kVerse.substr(0, 60).replace(34, 1, "!"));
  const Finish& finish = answer.end->value();
  Clock::duration sum{};
  for (const Clock::duration gap : gaps_.later_tokens) {
    EXPECT_GT(gap, Clock::duration());
    sum += gap;
  }
  EXPECT_EQ(gaps_.later_tokens.size(), 59);
  EXPECT_EQ(sum, finish.total_time - finish.time_to_first_token);

  const EngineStats stats = engine_->stats();
  EXPECT_EQ(stats.generation_tokens, 60);
  EXPECT_EQ(stats.steps + stats.accepted_draft_tokens, 5 + 59);  // The prompt takes five steps.
  EXPECT_LT(stats.accepted_draft_tokens, stats.draft_tokens);
  EXPECT_LT(stats.steps, 30);
}

TEST_P(SpeculationTest, AnAnswerThatRepeatsNothingDraftsNothingAndKeepsItsOverlap) {
  std::vector<int32_t> text(100);
  for (int i = 0; i < 100; ++i) text[i] = i;
  ASSERT_NO_FATAL_FAILURE(StartReciting(text));
  EXPECT_OK(*Ask(*engine_, {.input = {.prompt_token_ids = {0, 1}}, .max_tokens = 90}).end);
  EXPECT_EQ(engine_->stats().drafts, 0);
  EXPECT_EQ(spy_.rows_on_unseen_samples, GetParam() ? 89 : 0);
}

INSTANTIATE_TEST_SUITE_P(Steps, SpeculationTest, testing::Bool(), OverlapName);

}  // namespace
}  // namespace reprise
