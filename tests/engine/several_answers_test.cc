// Requests with several answers, from `n` or from several prompts, and reports of their progress.
#include <set>

#include "tests/engine/scripted_engine.h"

namespace reprise {
namespace {

// Submits prompts as one request, and keeps its events.
class Submission {
 public:
  // `on_event` runs on the engine's thread.
  Submission(Engine& engine, const std::vector<Request>& requests,
             const std::function<void(RequestId, const Event&)>& on_event = {}) {
    std::vector<TokenizedRequest> prompts;
    prompts.reserve(requests.size());
    for (const Request& request : requests) prompts.push_back(engine.Prepare(request).value());
    const auto log = std::make_shared<Log>();
    events_ = log->promise.get_future();
    std::promise<RequestId> id;
    const auto sink = [log, on_event, known = id.get_future().share()](Event event) {
      if (on_event) on_event(known.get(), event);
      // A new status shares no memory with the engine's, which harness.cc explains the need for.
      if (event.end && !event.end->ok()) {
        event.end = absl::Status(event.end->status().code(), event.end->status().message());
      }
      log->events.push_back(std::move(event));
    };
    id_ = engine.Submit(prompts, CompileEffort::kFull, sink).value().value();
    id.set_value(id_);
  }

  RequestId id() const { return id_; }

  // All events. Expects that the last one, and no other, is final.
  std::vector<Event> Wait() {
    std::vector<Event> events = events_.get();
    EXPECT_EQ(std::ranges::count_if(events, &Event::is_final), 1);
    EXPECT_TRUE(!events.empty() && events.back().is_final());
    return events;
  }

  // The events of each answer, merged into one.
  std::vector<Event> Answers() {
    std::vector<Event> answers;
    for (const Event& event : Wait()) {
      if (event.index >= std::ssize(answers)) answers.resize(event.index + 1);
      Event& answer = answers[event.index];
      EXPECT_FALSE(answer.end) << "an event after the answer's last";
      answer.text += event.text;
      answer.token_ids = answer.token_ids + event.token_ids;
      answer.logprobs.insert(answer.logprobs.end(), event.logprobs.begin(), event.logprobs.end());
      answer.end = event.end;
    }
    return answers;
  }

 private:
  // Fulfils its promise when the sink is destroyed, because only then can no more events come.
  struct Log {
    ~Log() { promise.set_value(std::move(events)); }

    std::promise<std::vector<Event>> promise;
    std::vector<Event> events;
  };

  RequestId id_ = 0;
  std::future<std::vector<Event>> events_;
};

Request Asking(uint32_t n, uint32_t max_tokens = 6) {
  return {.input = kHi, .max_tokens = max_tokens, .n = n};
}

class SeveralAnswersTest : public ScriptedEngine {};

TEST_P(SeveralAnswersTest, EachAnswerIsTheOneThatItsPromptAndSeedGiveAlone) {
  ASSERT_OK(Start());
  spy_.after_step = nullptr;  // The model's own samples.
  for (const char* regex : {"", "[a-z]{1,5}"}) {
    std::vector<Request> requests(2, Asking(3));
    requests[1].input.prompt = "A prompt that is longer than two pages of the cache";
    for (Request& request : requests) {
      request.sampling.temperature = 1;
      request.seed = 7;
      request.logprobs = 2;
      request.regex = regex;
    }
    const std::vector<Event> answers = Submission(*engine_, requests).Answers();
    ASSERT_EQ(answers.size(), 6);
    std::set<uint64_t> seeds;
    for (size_t i = 0; i < answers.size(); ++i) {
      Request alone = requests[i / 3];
      alone.n = 1;
      if (i % 3 > 0) alone.seed = answers[i].end->value().seed;
      seeds.insert(*alone.seed);
      const Event expected = Ask(*engine_, alone);
      EXPECT_EQ(answers[i].token_ids, expected.token_ids);
      EXPECT_EQ(answers[i].text, expected.text);
      EXPECT_TRUE(answers[i].logprobs == expected.logprobs);
      EXPECT_EQ(answers[i].end->value().seed, expected.end->value().seed);
      EXPECT_EQ(answers[i].end->value().prompt_tokens, expected.end->value().prompt_tokens);
    }
    EXPECT_EQ(seeds.size(), 3);
    EXPECT_NE(answers[0].token_ids, answers[1].token_ids);
  }
}

TEST_P(SeveralAnswersTest, ThePromptsFullPagesAreComputedOnce) {
  for (const bool prefix_cache : {true, false}) {
    options_.prefix_cache = prefix_cache;
    ASSERT_OK(Start());
    int rows = 0;
    on_step_ = [&](const StepBatch& batch, auto&) {
      rows += batch.rows();
      return absl::OkStatus();
    };
    Request request = Asking(6, 1);  // More answers than can run at once.
    request.input = {.prompt_token_ids = Ids(6 * kPageTokens + 3, 1)};
    EXPECT_EQ(Submission(*engine_, {request}).Answers().size(), 6);
    EXPECT_EQ(rows, 6 * kPageTokens + 6 * 3);
    EXPECT_EQ(Submission(*engine_, {request}).Answers()[0].end->value().cached_tokens,
              prefix_cache ? 6 * kPageTokens : 0);
  }
}

TEST_P(SeveralAnswersTest, AnswersEndOneByOne) {
  ASSERT_OK(Start());
  scripts_[1] = {'a', kTinyEos};
  Request request = Asking(2);
  request.seed = 1;
  const std::vector<Event> answers = Submission(*engine_, {request}).Answers();
  EXPECT_EQ(answers.at(0).text, "a");
  EXPECT_EQ(answers.at(0).end->value().reason, FinishReason::kEos);
  EXPECT_EQ(answers.at(1).text, "......");
  EXPECT_EQ(answers.at(1).end->value().reason, FinishReason::kMaxTokens);
}

TEST_P(SeveralAnswersTest, ACancelAfterTheFirstAnswerHasEndedEndsTheRest) {
  ASSERT_OK(Start());
  scripts_[1] = {kTinyEos};
  Request request = Asking(6, 200);
  request.seed = 1;
  const std::vector<Event> events =
      Submission(*engine_, {request}, [&](RequestId id, const Event& event) {
        if (event.more_answers) engine_->Cancel(id);
      }).Wait();
  EXPECT_TRUE(absl::IsCancelled(events.back().end->status()));
  EXPECT_LT(events.size(), 20);
  EXPECT_EQ(engine_->stats().request_bytes, 0);
}

TEST_P(SeveralAnswersTest, AFaultInOneAnswerEndsThemAll) {
  ASSERT_OK(Start());
  scripts_[1] = {'a', SampledToken::kNotFinite};
  Request request = Asking(3, 200);
  request.seed = 1;
  const std::vector<Event> events = Submission(*engine_, {request}).Wait();
  EXPECT_TRUE(absl::IsInternal(events.back().end->status()));
  EXPECT_LT(events.size(), 10);
}

TEST_P(SeveralAnswersTest, ASuspensionHoldsEveryAnswer) {
  ASSERT_OK(Start());
  std::promise<void> suspended;
  int events = 0;
  Submission submission(*engine_, {Asking(6, 30)}, [&](RequestId id, const Event&) {
    if (events++ > 0) return;
    engine_->Suspend(id);
    suspended.set_value();
  });
  suspended.get_future().wait();
  EXPECT_OK(*Ask(*engine_, Asking(1, 40)).end);
  RunOnEngineThread([&] { EXPECT_LE(events, 3 * 4); });  // The steps that were under way.
  engine_->Resume(submission.id());
  const std::vector<Event> answers = submission.Answers();
  ASSERT_EQ(answers.size(), 6);
  for (const Event& answer : answers) EXPECT_EQ(answer.text, std::string(30, '.'));
}

TEST_P(SeveralAnswersTest, ARequestWaitsAndIsRefusedAsAWhole) {
  options_.max_sequences = 1;
  options_.max_queue = 1;
  ASSERT_OK(Start());
  // A request that has started is exempt from the queue's limits, though two answers wait.
  Request late = Asking(3);
  late.arrival -= options_.max_queue_time;
  late.reports_progress = true;
  std::optional<Submission> refused;
  Submission first(*engine_, {late}, [&](RequestId, const Event&) {
    if (!refused) refused.emplace(*engine_, std::vector{late});
  });
  EXPECT_EQ(first.Answers().size(), 3);
  const std::vector<Event> events = refused->Wait();
  ASSERT_EQ(events.size(), 1) << "a request that never starts reports no start";
  EXPECT_TRUE(FailsWith(*events[0].end, absl::StatusCode::kResourceExhausted, "--max-queue-time"));
}

TEST_P(SeveralAnswersTest, ALaterRequestWaitsForOneTurnAndNotForAllAnswers) {
  options_.max_sequences = 1;
  ASSERT_OK(Start());
  Request many = Asking(8);
  many.reports_progress = true;
  std::string order;  // The answers of `many` by index, and the later request as L.
  bool has_sent = false;
  Submission(*engine_, {many}, [&](RequestId, const Event& event) {
    if (event.end) order += Cat(event.index);
    if (std::exchange(has_sent, true)) return;
    EXPECT_OK(engine_->Generate(Asking(1, 1), [&](const Event&) { order += 'L'; }));
  }).Wait();
  EXPECT_EQ(order, "01L234567");
}

TEST_P(SeveralAnswersTest, AnswersThatWaitForTheirTurnHoldOtherGroupsToTheQueuesLimits) {
  using std::chrono::hours;
  // The first request arrived two hours ago. It breaks neither limit, the count, or the time.
  for (const auto& [max_queue, max_time, is_refused] :
       {std::tuple(9, hours(3), false), {1, hours(3), true}, {9, hours(1), true}}) {
    options_.max_sequences = 1;
    options_.max_queue = max_queue;
    options_.max_queue_time = max_time;
    ASSERT_OK(Start());
    Request first = Asking(8);
    first.arrival -= hours(2);
    std::optional<Submission> later;
    const std::vector<Event> events = Submission(*engine_, {first}, [&](RequestId, const Event&) {
                                        if (!later) later.emplace(*engine_, std::vector{Asking(2)});
                                      }).Wait();
    ASSERT_OK(*events.back().end);
    EXPECT_EQ(absl::IsResourceExhausted(later->Wait().back().end->status()), is_refused);
    // The last answer's queue time includes the whole of the first answer.
    const Event& earliest =
        *std::ranges::find_if(events, [](const Event& event) { return event.end.has_value(); });
    EXPECT_GE(events.back().end->value().queue_time, earliest.end->value().total_time);
    EXPECT_OK(*Submission(*engine_, {Asking(2)}).Wait().back().end);
  }
}

TEST_P(SeveralAnswersTest, TheStartIsReportedOnceAndOnlyIfAskedFor) {
  ASSERT_OK(Start());
  const auto is_empty = [](const Event& event) { return event.token_ids.empty() && !event.end; };
  for (const bool reports : {false, true}) {
    Request request = Asking(6);
    request.reports_progress = reports;
    const std::vector<Event> events = Submission(*engine_, {request}).Wait();
    EXPECT_EQ(is_empty(events.front()), reports);
    EXPECT_EQ(std::ranges::count_if(events, is_empty), reports ? 1 : 0);
  }
}

TEST_P(SeveralAnswersTest, TheAnswersOfAllPromptsAreLimitedTogether) {
  options_.max_request_bytes = 64 << 10;
  ASSERT_OK(Start());
  const auto refusal = [&](size_t prompts, uint32_t n) {
    const std::vector<TokenizedRequest> all(prompts, engine_->Prepare(Asking(n)).value());
    const absl::Status status = engine_->Submit(all, CompileEffort::kFull, [](auto&&) {}).status();
    return Cat(FieldOf(status), " | ", status.message());
  };
  EXPECT_EQ(refusal(2, 129), "n | n asks for 258 answers in all; the limit is 256");
  EXPECT_EQ(refusal(257, 1), "prompt | prompt asks for 257 answers in all; the limit is 256");
  EXPECT_TRUE(refusal(0, 1).starts_with("prompt | prompt is missing"));
  EXPECT_TRUE(refusal(1, 100).ends_with("(--request-memory); ask for fewer"));
}

TEST_P(SeveralAnswersTest, EachAnswersCopyOfAContinuedCallIsCounted) {
  checkpoint_.config.max_context = 2048;
  options_.kv_cache_tokens = 2048;
  ASSERT_OK(Start());
  constexpr int kAnswers = 3, kLength = 1000;
  // The memory of a request that continues `start` and kLength letters.
  const auto request_bytes = [&](const std::string& start) {
    Request request = Asking(kAnswers, 1);
    request.input = {.messages = {{"user", "?"}, {"assistant", start + std::string(kLength, 'x')}},
                     .tools = {{"f", "", R"({"type": "object"})"}},
                     .chat = {.continue_final_message = true}};
    request.reports_progress = true;
    int64_t bytes = 0;
    Submission(*engine_, {request}, [&](RequestId id, const Event&) {
      bytes = std::max(bytes, engine_->stats().request_bytes);
      engine_->Cancel(id);
    }).Wait();
    return bytes;
  };
  const std::string call = R"(<tool_call>{"name": "f", "arguments": {"a": ")";
  // The arguments are kept twice: for the call's first piece, and for the whole call.
  EXPECT_GE(request_bytes(call) - request_bytes(std::string(call.size(), 'x')),
            kAnswers * 2 * kLength);
}

TEST_P(SeveralAnswersTest, CallsComeInPiecesOnlyWithReportsOfProgress) {
  checkpoint_.config.max_context = 512;
  ASSERT_OK(Start());
  const Ids said =
      Bytes(R"(<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>)") + Ids{kTinyEos};
  for (const bool reports : {false, true}) {
    // A step may outlive the first request, and must not take a token of the second's script.
    const uint64_t seed = reports ? 2 : 1;
    RunOnEngineThread([&] { scripts_[seed].assign(said.begin(), said.end()); });
    const Request request = {
        .input = {.messages = {{"user", "?"}}, .tools = {{"f", "", R"({"type": "object"})"}}},
        .seed = seed,
        .single_tool_call = true,
        .reports_progress = reports};
    std::vector<CallPiece> pieces;
    std::vector<ToolCall> calls;
    for (const Event& event : Submission(*engine_, {request}).Wait()) {
      pieces.insert(pieces.end(), event.call_pieces.begin(), event.call_pieces.end());
      calls.insert(calls.end(), event.tool_calls.begin(), event.tool_calls.end());
    }
    ASSERT_EQ(calls.size(), 1);
    EXPECT_EQ(calls[0].arguments, R"({"a": 1})");
    std::vector<CallPiece> expected = {{calls[0].id, "f"}};
    for (const char byte : calls[0].arguments) expected.push_back({.arguments = {byte}});
    EXPECT_TRUE(pieces == (reports ? expected : std::vector<CallPiece>()));
  }
}

INSTANTIATE_TEST_SUITE_P(Steps, SeveralAnswersTest, testing::Bool(), OverlapName);

}  // namespace
}  // namespace reprise
