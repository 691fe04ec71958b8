// The samples through the whole engine, at a temperature that makes a model try anything.
#include <cstdlib>
#include <iostream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/checkpoint/random.h"
#include "tests/constraint/jsonschema_test_base.h"
#include "tests/engine/harness.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

class SampledAnswers : public ValidatorTest {
 protected:
  // Runs `request` with each sample and each seed, and returns the share of them that end in EOS.
  static double Check(Engine& engine, Request request, int seeds,
                      Input (*input)(const Sample& sample)) {
    std::vector<Call> calls;
    request.sampling.temperature = 1.5;
    for (const Sample& sample : Samples()) {
      request.input = input(sample);
      request.json_schema = sample.schema;
      for (int seed = 0; seed < seeds; ++seed) {
        request.seed = calls.size();
        calls.emplace_back(engine, request);
      }
    }
    Documents answers;
    int tokens = 0;
    for (size_t i = 0; i < calls.size(); ++i) {
      const Sample& sample = Samples()[i / seeds];
      const Event& answer = calls[i].Wait();
      EXPECT_OK(*answer.end) << sample.name;
      tokens += answer.token_ids.size();
      if (answer.end->ok() && (*answer.end)->reason == FinishReason::kEos) {
        answers.emplace_back(sample.schema, answer.text);
      } else {
        std::cout << "unfinished, " << sample.name << ": "
                  << absl::CEscape(Excerpt(answer.text, 120)) << "\n";
      }
    }
    ExpectValidity(answers, true);
    std::cout << answers.size() << " of " << calls.size() << " answers ended in EOS; " << tokens
              << " tokens in all\n";
    return static_cast<double>(answers.size()) / calls.size();
  }

  static EngineOptions Options() {
    return {.backend = "cpu",
            .backend_options = {.threads = 1},
            .max_context = 2048,
            .max_sequences = 64,
            .kv_cache_tokens = 32768,
            .max_queue = 10'000,
            .max_queue_time = std::chrono::hours(2),
            .hang_time = std::chrono::hours(1)};
  }
};

TEST_F(SampledAnswers, OfATinyModelAreValid) {
  ModelConfig config = TinyCheckpoint().config;
  config.max_context = *Options().max_context;
  ASSERT_OK_AND_ASSIGN(
      const auto engine,
      Engine::Create(Options(), RandomCheckpoint(config, Encoding::kBf16), nullptr));
  // Random weights have no wish to finish, so they are given a slight one.
  const Request request = {.logit_bias = {{'"', 4}, {']', 2}, {'}', 2}}};
  EXPECT_GE(Check(*engine, request, 20, [](const Sample&) { return Input{.prompt = "?"}; }), 0.98);
}

// These take minutes, so they run only when asked to.
class RealModelAnswers : public SampledAnswers {
 protected:
  void SetUp() override {
    if (model_ == nullptr || seeds_ == nullptr) {
      GTEST_SKIP() << "set REPRISE_TEST_MODEL to a model, and REPRISE_TEST_SCHEMA_SEEDS to 20";
    }
    SampledAnswers::SetUp();
  }

  void ExpectEos(uint32_t top_k, uint32_t max_tokens, double share) const {
    EngineOptions options = Options();
    options.model = model_;
    options.max_context = 8192;
    ASSERT_OK_AND_ASSIGN(const auto engine, Engine::Create(options));
    const auto question = [](const Sample& sample) {
      return Input{.messages = {{"user", Cat("Write a short example in JSON of: ", sample.name)}}};
    };
    const Request request = {.max_tokens = max_tokens, .sampling = {.top_k = top_k}};
    EXPECT_GE(Check(*engine, request, std::stoi(seeds_), question), share);
  }

 private:
  const char* model_ = std::getenv("REPRISE_TEST_MODEL");
  const char* seeds_ = std::getenv("REPRISE_TEST_SCHEMA_SEEDS");
};

TEST_F(RealModelAnswers, AreValidAndNearlyAllEndUnderTopK) { ExpectEos(20, 1024, 0.95); }

// Here a small model turns to noise, and takes long to close a string that has no maxLength.
TEST_F(RealModelAnswers, AreValidAndNearlyAllEndFromTheWholeVocabulary) { ExpectEos(0, 4096, 0.9); }

// A schema that the model's own answer meets must leave that answer as it is.
TEST(RealModelCopies, AreTheSameUnderASchemaThatListsPropertiesInAnotherOrder) {
  const char* model = std::getenv("REPRISE_TEST_MODEL");
  if (model == nullptr) GTEST_SKIP() << "set REPRISE_TEST_MODEL to SmolLM2-135M-Instruct's folder";
  ASSERT_OK_AND_ASSIGN(const auto engine, Engine::Create({.model = model,
                                                          .backend = "cpu",
                                                          .backend_options = {.threads = 1},
                                                          .max_context = 256,
                                                          .kv_cache_tokens = 1024}));
  const auto copy = [&](const std::string& document, const std::string& schema) {
    const std::string message = "Repeat this JSON exactly, and nothing else: " + document;
    const Request request = {.input = {.messages = {{"user", message}}},
                             .max_tokens = 60,
                             .sampling = {.temperature = 0},
                             .json_schema = schema};
    return absl::StrReplaceAll(Ask(*engine, request).text, {{" ", ""}, {"\n", ""}});
  };
  EXPECT_EQ(copy(R"({"name": "Ada", "age": 36, "city": "Leeds"})",
                 R"({"type": "object", "additionalProperties": false, "properties": {
                     "age": {"type": "integer"}, "city": {"type": "string"},
                     "name": {"type": "string"}}})"),
            R"({"name":"Ada","age":36,"city":"Leeds"})");
  EXPECT_EQ(copy(R"({"name": "Ada", "email": "ada@example.com", "phone": "555"})",
                 R"({"type": "object", "properties": {"email": {"type": "string"},
                     "phone": {"type": "string"}, "name": {"type": "string"}}})"),
            R"({"name":"Ada","email":"ada@example.com","phone":"555"})");
  const std::string counts =
      copy(R"({"bug": 3, "feature": 2, "question": 7})",
           R"({"type": "object", "propertyNames": {"enum": ["bug", "feature"]}})");
  EXPECT_EQ(counts, R"({"bug":3,"feature":2})");
}

}  // namespace
}  // namespace reprise
