// The engine's own logic: fields, stopping, events and failures.
#include "engine/engine.h"

#include <cmath>
#include <fstream>
#include <latch>
#include <map>
#include <string>
#include <thread>

#include "engine/bench/in_process.h"
#include "tests/engine/scripted_engine.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using absl::StatusCode;

const Input kChat = {.messages = {{"user", "Hi"}}};

struct CountingObserver final : Observer {
  int steps = 0, rows = 0, first_tokens = 0, later_tokens = 0, finishes = 0;

  void OnStep(const StepReport& step) override {
    ++steps;
    rows += step.rows;
  }
  void OnFirstToken(Clock::duration, Clock::duration) override { ++first_tokens; }
  void OnLaterToken(Clock::duration) override { ++later_tokens; }
  void OnFinish(const Finish&) override { ++finishes; }
};

class EngineTest : public ScriptedEngine {
 protected:
  ~EngineTest() override { engine_.reset(); }

  CountingObserver counts_;
};

TEST_P(EngineTest, RefusesABadFieldByNameAndLimit) {
  ASSERT_OK(Start());
  std::map<uint32_t, float> too_many_biases;
  for (uint32_t token = 0; token <= kMaxLogitBiases; ++token) too_many_biases[token] = 1;
  std::vector<std::pair<Request, std::string>> cases = {
      {{}, "exactly one of prompt, messages and prompt_token_ids must be set; found 0"},
      {{.input = {.prompt = "a", .prompt_token_ids = {1}}}, "found 2"},
      {{.input = {.prompt = "\xff"}}, "prompt: "},
      {{.input = {.messages = {{"user", "a"}, {"robot", "b"}}}}, "messages[1].role"},
      {{.input = {.messages = {{"assistant", "a"}}}}, "must not end with the assistant"},
      {{.input = {.messages = std::vector<ChatMessage>(16385, {"user"})}}, "limit is 16384"},
      {{.input = {.prompt_token_ids = {1, 320}}}, "prompt_token_ids[1] is 320"},
      {{.input = {.prompt_token_ids = {UINT32_MAX}}}, "below vocab_size, 320"},
      {{.input = kHi, .max_tokens = 0}, "max_tokens is 0"},
      {{.input = kHi, .stop = {"a", ""}}, "stop[1] is empty"},
      {{.input = kHi, .stop = {"\xe4\xb8"}}, "stop[0] is not UTF-8"},
      {{.input = kHi, .stop = {std::string(1025, 'a')}}, "1025 bytes; the limit is 1024"},
      {{.input = kHi, .stop = std::vector<std::string>(65, "a")}, "65 strings; the limit is 64"},
      {{.input = kHi, .stop_token_ids = {320}}, "stop_token_ids[0] is 320"},
      {{.input = kHi, .stop_token_ids = Ids(1025)}, "1025 ids; the limit is 1024"},
      {{.input = kHi, .cache_salt = std::string(1025, 's')}, "cache_salt has 1025 bytes"},
      {{.input = kHi, .logit_bias = {{320, 1}}}, "logit_bias has the key 320"},
      {{.input = kHi, .logit_bias = {{7, NAN}}}, "logit_bias[7] is nan"},
      {{.input = kHi, .logit_bias = {{7, -INFINITY}}}, "logit_bias[7] is -inf"},
      {{.input = kHi, .logit_bias = too_many_biases}, "1025 entries; the limit is 1024"},
      {{.input = kHi, .prompt_logprobs = {{.top = 21}}}, "top is 21; the limit is 20"},
      {{.input = kHi, .prompt_logprobs = {{.start = 3}}}, "start is 3; the limit is"},
      {{.input = kHi, .max_tokens = 0, .prompt_logprobs = {{.start = 2}}}, "nothing to score"},
      {{.input = {.prompt = "a"}, .max_tokens = 0, .prompt_logprobs = PromptLogprobs()},
       "nothing to score"},
      {{.input = kHi, .json_schema = "{"}, "json_schema"},
      {{.input = {.prompt = "a", .tools = {{"f"}}}}, "tools need messages"},
      {{.input = kChat, .tool_choice = ToolChoice::kRequired}, "tool_choice"},
      {{.input = kHi, .logprobs = 21}, "logprobs is 21; the limit is 20"},
      {{.input = kHi, .logprobs = 1000000}, "logprobs is 1000000"},
      {{.input = kHi, .logprobs = UINT32_MAX}, "logprobs is 4294967295"}};

  struct FloatField {
    std::string name;
    std::optional<float> SamplingFields::* member;
    std::vector<float> out_of_range;
  };
  for (FloatField field : std::vector<FloatField>{
           {"temperature", &SamplingFields::temperature, {-0.1F}},
           {"top_p", &SamplingFields::top_p, {-0.1F, 1.1F}},
           {"min_p", &SamplingFields::min_p, {-0.1F, 1.1F}},
           {"repetition_penalty", &SamplingFields::repetition_penalty, {0, -1}},
           {"presence_penalty", &SamplingFields::presence_penalty, {-2.1F, 2.1F}},
           {"frequency_penalty", &SamplingFields::frequency_penalty, {-2.1F, 2.1F}}}) {
    field.out_of_range.insert(field.out_of_range.end(), {NAN, INFINITY, -INFINITY});
    for (const float value : field.out_of_range) {
      cases.emplace_back(Request{.input = kHi}, field.name + " is ");
      cases.back().first.sampling.*field.member = value;
    }
  }

  for (const auto& [request, message] : cases) {
    EXPECT_TRUE(
        EndsWith(Ask(*engine_, request), StatusCode::kInvalidArgument, "BAD_REQUEST", message));
  }
  EXPECT_EQ(AskScripted(Bytes("ok"), {.input = kHi, .max_tokens = 2}).text, "ok");
}

TEST_P(EngineTest, FillsTheContextAndNoMore) {
  options_.max_context = 32;
  ASSERT_OK(Start());
  for (const auto max_tokens : {std::optional<uint32_t>(), {2}, {UINT32_MAX}}) {
    const Event answer =
        Ask(*engine_, {.input = {.prompt_token_ids = Ids(31)}, .max_tokens = max_tokens});
    EXPECT_EQ(answer.token_ids.size(), 1);
    EXPECT_EQ(answer.end->value().reason, FinishReason::kContextFull);
  }
  const Input full = {.prompt = std::string(32, 'a')};
  EXPECT_TRUE(EndsWith(Ask(*engine_, {.input = full}), StatusCode::kInvalidArgument,
                       "CONTEXT_LENGTH", "has 32 tokens, and the context holds 32"));
  EXPECT_EQ(engine_->Tokenize(full).value(), std::vector<int32_t>(32, 'a'));
}

TEST_P(EngineTest, RefusesAHugePromptAfterTokenisingOnlyItsBeginning) {
  ASSERT_OK(Start());
  std::string huge;
  while (huge.size() < 8'000'000) huge += "中";
  const auto too_long = [this](const Input& input, std::string_view lengths) {
    return EndsWith(Ask(*engine_, {.input = input}), StatusCode::kInvalidArgument, "CONTEXT_LENGTH",
                    lengths);
  };
  EXPECT_TRUE(too_long(
      {.prompt = huge},
      "has 262143 tokens in the first 262143 of its 8000001 bytes, and the context holds 256"));
  EXPECT_TRUE(too_long({.messages = {{"user", huge}}}, "tokens in the first"));
  EXPECT_TRUE(too_long({.prompt = std::string(500'000, 'a')}, "has 500000 tokens, and the"));
  EXPECT_EQ(engine_->Tokenize({.prompt = std::string(600'000, 'a')}).value().size(), 600'000);
}

TEST_P(EngineTest, AcceptsAHugePromptOfFewTokens) {
  const ByteTokenizerFolder folder(/*eos_takes_space=*/true);
  checkpoint_.folder = folder.path();
  ASSERT_OK(Start());
  const Input input = {.prompt = "a" + std::string(600'000, ' ') + "<end>"};
  ASSERT_OK_AND_ASSIGN(const Finish finish, *Ask(*engine_, {.input = input, .max_tokens = 1}).end);
  EXPECT_EQ(finish.prompt_tokens, 2);
}

TEST_P(EngineTest, AnyEosTokenEndsTheAnswerUnlessIgnored) {
  checkpoint_.generation.eos_tokens = {'$', 9999};
  ASSERT_OK(Start());
  EXPECT_EQ(engine_->info().eos_token_ids, (std::vector<int32_t>{'$', kTinyEos}));
  for (const uint32_t eos : {uint32_t{'$'}, kTinyEos}) {
    const Event answer = AskScripted({'a', eos, 'b'}, {.input = kHi});
    EXPECT_EQ(answer.text, "a");
    EXPECT_EQ(answer.token_ids, (Ids{'a', eos}));
    EXPECT_EQ(answer.end->value().reason, FinishReason::kEos);
  }
  const Event on =
      AskScripted({'a', kTinyEos, 'b'}, {.input = kHi, .max_tokens = 3, .ignore_eos = true});
  EXPECT_EQ(on.text, "ab");
  EXPECT_EQ(on.end->value().reason, FinishReason::kMaxTokens);
}

TEST_P(EngineTest, StopsAtAStringOrAnId) {
  ASSERT_OK(Start());
  const Event by_string = AskScripted(Bytes("one END two"), {.input = kHi, .stop = {"two", "END"}});
  EXPECT_EQ(by_string.text, "one ");
  EXPECT_EQ(by_string.token_ids, Bytes("one END"));
  EXPECT_EQ(by_string.end->value().reason, FinishReason::kStop);
  EXPECT_EQ(by_string.end->value().stop, "END");

  const Event by_id = AskScripted(Bytes("a;b"), {.input = kHi, .stop_token_ids = {'z', ';', 'b'}});
  EXPECT_EQ(by_id.text, "a");
  EXPECT_EQ(by_id.token_ids, Bytes("a;"));
  EXPECT_EQ(by_id.end->value().reason, FinishReason::kStop);
  EXPECT_EQ(by_id.end->value().stop_token_id, ';');
}

TEST_P(EngineTest, SendsHeldBackTextWhenTheAnswerEnds) {
  ASSERT_OK(Start());
  EXPECT_EQ(AskScripted(Bytes("aEN") + Ids{kTinyEos}, {.input = kHi, .stop = {"END"}}).text, "aEN");
  EXPECT_EQ(AskScripted(Bytes("aEND"), {.input = kHi, .max_tokens = 3, .stop = {"END"}}).text,
            "aEN");
  EXPECT_EQ(AskScripted(Bytes("a中"), {.input = kHi, .max_tokens = 3}).text, "a\uFFFD");
}

TEST_P(EngineTest, SplitsReasoningFromTextInAChatOnly) {
  const ByteTokenizerFolder folder;
  std::ofstream(folder.path() / "chat_template.jinja") << "{{ messages[0].content }}<think>";
  checkpoint_.folder = folder.path();
  ASSERT_OK(Start());
  const Ids tokens = Bytes("no END</think>yes END");
  const Event chat = AskScripted(tokens, {.input = kChat, .stop = {"END"}});
  EXPECT_EQ(chat.reasoning, "no END");
  EXPECT_EQ(chat.text, "yes ");
  EXPECT_EQ(chat.end->value().reasoning_tokens, 14);
  EXPECT_EQ(chat.end->value().prompt_tokens, engine_->Tokenize(kChat).value().size());
  EXPECT_EQ(AskScripted(tokens, {.input = kHi, .stop = {"END"}}).text, "no ");
}

TEST_P(EngineTest, UsesTheTokenizersEosAndRefusesChatWithNoTemplate) {
  const ByteTokenizerFolder folder;
  checkpoint_.folder = folder.path();
  ASSERT_OK(Start());
  EXPECT_EQ(engine_->info().eos_token_ids, std::vector<int32_t>{256});
  EXPECT_TRUE(EndsWith(Ask(*engine_, {.input = kChat}), StatusCode::kFailedPrecondition,
                       "UNSUPPORTED", "template"));
  EXPECT_EQ(AskScripted({'a', 256}, {.input = kHi}).text, "a");
}

TEST_P(EngineTest, ReportsLogprobsWithTheirBytes) {
  ASSERT_OK(Start());
  AtStep(1, [](std::vector<SampledToken>& samples) {
    samples[0] = {.token = 0xe4, .logprob = -3, .top = {{'x', -1}, {kTinyEos, -2}, {'y', -2.5F}}};
    return absl::OkStatus();
  });
  const TokenScores expected = {{0xe4, -3, "\xe4"}, {{'x', -1, "x"}, {kTinyEos, -2, "<|im_end|>"}}};
  EXPECT_TRUE(Ask(*engine_, {.input = kHi, .max_tokens = 1, .logprobs = 2}).logprobs ==
              std::vector{expected});
  EXPECT_TRUE(
      Ask(*engine_, {.input = kHi, .max_tokens = 1, .logprobs = 0}).logprobs.at(0).top.empty());
  EXPECT_TRUE(Ask(*engine_, {.input = kHi, .max_tokens = 1}).logprobs.empty());
}

TEST_P(EngineTest, AnUnsetFieldTakesTheModelsDefault) {
  checkpoint_.generation.sampling = {.temperature = 0.6F, .top_k = 20, .top_p = 0.95F};
  ASSERT_OK(Start());
  EXPECT_EQ(engine_->info().defaults.temperature, 0.6F);
  SamplingSettings seen;
  on_step_ = [&seen](const StepBatch& batch, std::vector<SampledToken>&) {
    seen = batch.outputs[0].settings;
    return absl::OkStatus();
  };
  Ask(*engine_, {.input = kHi, .max_tokens = 1, .sampling = {.top_k = 0, .min_p = 0.25F}});
  EXPECT_EQ(seen.temperature, 0.6F);
  EXPECT_EQ(seen.top_p, 0.95F);
  EXPECT_EQ(seen.top_k, 0);
  EXPECT_EQ(seen.min_p, 0.25F);
}

TEST_P(EngineTest, CountsAndTimesItsWork) {
  options_.observer = &counts_;
  ASSERT_OK(Start());
  const auto early = std::chrono::hours(1);
  const Finish finish = Ask(*engine_, {.input = {.prompt_token_ids = Ids(20)},
                                       .max_tokens = 5,
                                       .arrival = Clock::now() - early})
                            .end->value();
  EXPECT_EQ(finish.prompt_tokens, 20);
  EXPECT_EQ(finish.output_tokens, 5);
  EXPECT_GE(finish.queue_time, early);
  EXPECT_GT(finish.time_to_first_token, finish.queue_time);
  EXPECT_GT(finish.total_time, finish.time_to_first_token);

  const EngineStats stats = engine_->stats();
  EXPECT_EQ(stats.prompt_tokens, 20);
  EXPECT_EQ(stats.generation_tokens, 5);
  EXPECT_EQ(stats.steps, 6);
  EXPECT_NE(stats.last_step, EngineStats().last_step);
  EXPECT_EQ((std::vector{counts_.steps, counts_.rows, counts_.first_tokens, counts_.later_tokens,
                         counts_.finishes}),
            (std::vector{6, 24, 1, 4, 1}));
}

TEST_P(EngineTest, StatsAndNewRequestsDoNotWaitForAStep) {
  ASSERT_OK(Start());
  std::promise<void> in_step, go_on;
  AtStep(1, [&](auto&) {
    in_step.set_value();
    go_on.get_future().wait();
    return absl::OkStatus();
  });
  const Call first(*engine_, {.input = {.prompt_token_ids = Ids(20)}, .max_tokens = 1});
  in_step.get_future().wait();
  const Call second(*engine_, {.input = kHi, .max_tokens = 1});
  const EngineStats stats = engine_->stats();
  EXPECT_OK(engine_->health());
  go_on.set_value();
  EXPECT_EQ(stats.running, 1);
  EXPECT_EQ(stats.waiting, 1);
  EXPECT_EQ(stats.kv_cache_usage, 2.0 / 64);
  EXPECT_OK(*first.Wait().end);
  EXPECT_OK(*second.Wait().end);
}

TEST_P(EngineTest, ACancelTakesEffectWithinTwoStepsInAPromptOrAStream) {
  for (const int prompt_tokens : {2, 200}) {
    ASSERT_OK(Start());
    std::promise<RequestId> id;
    AtStep(3, [&, cancelled = id.get_future().share()](auto&) {
      engine_->Cancel(cancelled.get());
      engine_->Cancel(cancelled.get());
      engine_->Cancel(12345);
      return absl::OkStatus();
    });
    const Call call(*engine_, {.input = {.prompt_token_ids = Ids(prompt_tokens)}});
    id.set_value(call.id());
    EXPECT_EQ(call.Wait().end->status().code(), StatusCode::kCancelled);
    ExpectIdle(*engine_);
    engine_->Shutdown();
    EXPECT_LE(engine_->stats().layer_replays, 4 * checkpoint_.config.layers);
  }
}

TEST_P(EngineTest, ADeadlineEndsARunningRequestAndAQueuedOne) {
  options_.max_sequences = 1;
  ASSERT_OK(Start());
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(50);
  AtStep(3, [&](auto&) {
    std::this_thread::sleep_until(deadline);
    return absl::OkStatus();
  });
  const std::vector<Request> requests(2, {.input = kHi, .deadline = deadline});
  const std::vector<Event> answers = AskTogether(*engine_, requests);
  EXPECT_LE(answers[0].token_ids.size(), 3);
  EXPECT_TRUE(answers[1].token_ids.empty());
  for (const Event& answer : answers) {
    EXPECT_EQ(answer.end->status().code(), StatusCode::kDeadlineExceeded);
  }
}

TEST_P(EngineTest, LogitsThatAreNotFiniteFailThatRequestAlone) {
  ASSERT_OK(Start());
  scripts_[1] = {'a', 'b', SampledToken::kNotFinite};
  const std::vector<Request> requests = {{.input = kHi, .max_tokens = 6, .seed = 2},
                                         {.input = kHi, .seed = 1}};
  const std::vector<Event> answers = AskTogether(*engine_, requests);
  EXPECT_EQ(answers[0].text, "......");
  EXPECT_EQ(answers[1].text, "ab");
  EXPECT_TRUE(EndsWith(answers[1], StatusCode::kInternal, "ENGINE_FAULT", "not finite"));
  EXPECT_OK(engine_->health());
}

TEST_P(EngineTest, AFailedBackEndFailsEveryRequestAndTheEngine) {
  using Samples = std::vector<SampledToken>;
  const auto garbled = [](void (*garble)(Samples&)) {
    return [garble](Samples& samples) {
      garble(samples);
      return absl::OkStatus();
    };
  };
  const std::map<std::string, std::function<absl::Status(Samples&)>> faults = {
      {"device lost", [](Samples&) { return absl::UnavailableError("device lost"); }},
      {"samples, found 0", garbled([](Samples& s) { s.clear(); })},
      {"token id outside", garbled([](Samples& s) { s[0].token = kTinyVocabulary; })},
      {"outside 0 to 319", garbled([](Samples& s) { s[0].top[0].token = -7; })}};
  for (const auto& [message, fault] : faults) {
    ASSERT_OK(Start());
    AtStep(3, fault);
    std::vector<Event> answers =
        AskTogether(*engine_, std::vector<Request>(6, {.input = kHi, .logprobs = 1}));
    answers.push_back(Ask(*engine_, {.input = kHi}));
    answers.push_back({.end = engine_->health()});
    for (const Event& answer : answers) {
      EXPECT_TRUE(EndsWith(answer, StatusCode::kInternal, "ENGINE_FAULT", message));
    }
  }
}

// Call itself fails a test unless it gets exactly one final event.
TEST_P(EngineTest, ShutdownAmidTrafficEndsEachRequestOnce) {
  ASSERT_OK(Start());
  std::vector<std::jthread> clients(4);
  std::latch busy(4);
  for (std::jthread& client : clients) {
    client = std::jthread([&] {
      for (uint32_t i = 1;; ++i) {
        const Call endless(*engine_, {.input = kHi});
        const Call brief(*engine_, {.input = kHi, .max_tokens = 1 + i % 3});
        engine_->Cancel(endless.id());
        if (i == 10) busy.count_down();
        if (brief.Wait().end->ok()) continue;
        EXPECT_TRUE(EndsWith(brief.Wait(), StatusCode::kUnavailable, "NOT_READY", "shutting down"));
        return;
      }
    });
  }
  busy.wait();
  engine_->Shutdown();
  EXPECT_OK(engine_->health());
}

TEST_P(EngineTest, OnlyAnAcceleratorIsVerifiedAtStartUp) {
  spy_.corrupt_reads = true;
  const absl::Status status = Start();
  EXPECT_TRUE(GetParam() ? FailsWith(status, StatusCode::kInternal, "failed its check")
                         : IsOk(status));
}

TEST_P(EngineTest, AModelThatDoesNotFitIsRefusedBeforeAnythingIsAllocated) {
  spy_.free_bytes = 1 << 16;
  EXPECT_TRUE(FailsWith(Start(), StatusCode::kResourceExhausted, "iB"));
  EXPECT_EQ(spy_.loading_calls, 0);
}

TEST_P(EngineTest, BenchCountsTheStepsInWhichEveryStreamDecodes) {
  ASSERT_OK(Start());
  // A step in flight may outlive the bench, and this test.
  const auto full_steps = std::make_shared<std::atomic<int>>();
  on_step_ = [full_steps](const StepBatch& batch, std::vector<SampledToken>&) {
    *full_steps += batch.spans.size() == 4 && batch.spans.back().first_position >= 100;
    return absl::OkStatus();
  };
  ASSERT_OK_AND_ASSIGN(const BenchResult result, RunBench(*engine_, {100, 6, 4}));
  EXPECT_EQ(result.decode_steps, 5);
  EXPECT_GE(*full_steps, 5);
  EXPECT_LE(engine_->stats().generation_tokens, 4 + 4 * 7);  // No stream ran far ahead.
  EXPECT_GT(result.prefill_tokens_per_second, 0);
  EXPECT_GT(result.median_time_to_first_token_ms, 0);
  // Three of the five steps took the median or longer.
  EXPECT_LE(result.decode_tokens_per_second, 4 * 5 / (3 * result.median_decode_step_ms / 1000));
  EXPECT_GT(result.decode_tokens_per_second, 0);

  ASSERT_OK_AND_ASSIGN(const BenchResult prompts_only, RunBench(*engine_, {20, 1, 3}));
  EXPECT_GT(prompts_only.prefill_tokens_per_second, 0);
  EXPECT_EQ(prompts_only.decode_steps, 0);

  ASSERT_OK(RunBench(*engine_, {100, 6, 4}));  // The same prompts again.
  EXPECT_EQ(engine_->stats().prefix_cache_hit_tokens, 0);
}

TEST_P(EngineTest, BenchRefusesACaseThatCannotRunAtOnce) {
  options_.kv_cache_tokens = 256;
  ASSERT_OK(Start());
  const auto invalid = StatusCode::kInvalidArgument;
  EXPECT_TRUE(FailsWith(RunBench(*engine_, {8, 0, 1}), invalid, "1 or more"));
  EXPECT_TRUE(FailsWith(RunBench(*engine_, {250, 7, 1}), invalid, "--max-context"));
  EXPECT_TRUE(FailsWith(RunBench(*engine_, {8, 8, 5}), invalid, "--max-sequences"));
  EXPECT_TRUE(FailsWith(RunBench(*engine_, {60, 8, 4}), invalid, "--kv-cache-tokens"));
  EXPECT_TRUE(FailsWith(RunBench(*engine_, {62, 3, 4}), StatusCode::kFailedPrecondition,
                        "no step held every stream"));
}

INSTANTIATE_TEST_SUITE_P(Steps, EngineTest, testing::Bool(), OverlapName);

}  // namespace
}  // namespace reprise
