// Constrained requests through the whole engine.
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/checkpoint/random.h"
#include "tests/constraint/example_schemas.h"
#include "tests/constraint/jsonschema_test_base.h"
#include "tests/engine/harness.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using EngineWithJsonschema = JsonschemaTestBase;

// With random weights and a high temperature, the model tries whatever the masks allow.
// benchmarks/schema_answers.cc measures the same with a real model.
TEST_F(EngineWithJsonschema, AnswersOfARandomModelAreValid) {
  constexpr int kSeeds = 20;
  constexpr int kContext = 2048;
  ModelConfig config = TinyCheckpoint().config;
  config.max_context = kContext;
  const EngineOptions options = {.backend = "cpu",
                                 .backend_options = {.threads = 1},
                                 .max_context = kContext,
                                 .max_sequences = 64,
                                 .kv_cache_tokens = 32768,
                                 .max_queue = 10'000,
                                 .max_queue_time = std::chrono::hours(2),
                                 .hang_time = std::chrono::hours(1)};
  ASSERT_OK_AND_ASSIGN(const auto engine,
                       Engine::Create(options, RandomCheckpoint(config, Encoding::kBf16), nullptr));
  // A random model would hardly ever close a string or a container without these biases.
  Request request = {.input = {.prompt = "?"}, .logit_bias = {{'"', 4}, {']', 2}, {'}', 2}}};
  request.sampling.temperature = 1.5;
  std::vector<Call> calls;
  for (const ExampleSchema& example : ExampleSchemas()) {
    request.json_schema = example.schema;
    for (int i = 0; i < kSeeds; ++i) {
      request.seed = calls.size();
      calls.emplace_back(*engine, request);
    }
  }

  Documents finished;
  std::string unfinished;
  for (size_t i = 0; i < calls.size(); ++i) {
    const ExampleSchema& example = ExampleSchemas()[i / kSeeds];
    const Event& answer = calls[i].Wait();
    ASSERT_OK(*answer.end) << example.name;
    if ((*answer.end)->reason == FinishReason::kEos) {
      finished.emplace_back(example.schema, answer.text);
    } else {
      unfinished += Cat(example.name, ": ", absl::CEscape(Excerpt(answer.text, 120)), "\n");
    }
  }
  EXPECT_GE(finished.size(), 0.98 * calls.size()) << "these did not reach EOS:\n" << unfinished;
  ExpectValidity(finished, true);
}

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
