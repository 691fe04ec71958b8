// examples/tool_call.py against the real binary.
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <span>

#include "absl/strings/str_replace.h"
#include "engine/base/status.h"
#include "tests/chat/tool_calls/tool_codecs.h"
#include "tests/engine/harness.h"
#include "tests/server/running_server.h"
#include "tests/server/tiny_model.h"
#include "tests/support/model_folder.h"
#include "tests/support/paths.h"

namespace reprise {
namespace {

// The tiny model, with weights under which each token decides the next. After a prompt that ends
// with a key of `scripts`, it says the pieces there, each as one token, and ends.
Files ScriptedModel(const std::map<char, std::vector<std::string>>& scripts) {
  constexpr int32_t kEos = ByteTokenizerFolder::kVocabulary - 1;
  std::vector<std::pair<int32_t, int32_t>> steps;  // [i]: from a token, through hidden[i], to one.
  std::string vocabulary = R"("vocab": {)";
  int32_t unused = ByteTokenizerFolder::kVocabulary;
  for (const auto& [cue, pieces] : scripts) {
    int32_t token = static_cast<unsigned char>(cue);
    for (const std::string& piece : pieces) {
      vocabulary += Cat("\"", absl::StrReplaceAll(piece, {{" ", "Ġ"}, {"\n", "Ċ"}, {"\"", "\\\""}}),
                        "\": ", unused, ", ");
      steps.emplace_back(token, unused);
      token = unused++;
    }
    steps.emplace_back(token, kEos);
  }

  RecordedModel model = RecordModel(TinyCheckpoint(), unused).value();
  for (auto& [name, weight] : model.weights) {
    constexpr uint16_t kOne = 0x3F80;  // In BF16.
    const Shape shape = weight.source.shape;
    std::vector<uint16_t> values(shape.rows * shape.width, shape.rows == 1 ? kOne : 0);
    for (size_t i = 0; i < steps.size(); ++i) {
      if (name == "model.embed_tokens.weight") values[steps[i].first * shape.width + i] = kOne;
      if (name == "lm_head.weight") values[steps[i].second * shape.width + i] = kOne;
    }
    weight.source.read = [values](int64_t, int64_t, std::byte* out) {  // It is read whole.
      std::ranges::copy(std::as_bytes(std::span(values)), out);
      return absl::OkStatus();
    };
  }
  Files files = TinyModelFiles();
  files["model.safetensors"] = SafetensorsOf(model);
  files["tokenizer.json"] = Edited(files["tokenizer.json"], R"("vocab": {)", vocabulary);
  return files;
}

Outcome RunExample(const std::string& model, const Arguments& arguments = {}) {
  RunningServer server({"--model", model, "--max-context", "2048"});
  server.AwaitReady();
  Outcome outcome = Process(Join({SourcePath("scripts/python"), SourcePath("examples/tool_call.py"),
                                  server.address()},
                                 arguments))
                        .Wait();
  EXPECT_EQ(server.process().Stop(SIGTERM).status, 0);
  return outcome;
}

// The question ends with "?" and the tool's result with ".", and so does the prompt.
constexpr char kCue[] = "{{ messages[-1].content[-1] }}";

TEST(ToolCallExample, AScriptedModelChoosesTwoTaggedCallsAndThenAnswers) {
  Files files = ScriptedModel(
      {{'?',
        {"Let me look.\n<tool", "_call>\n{\"name\": \"get_",
         R"(weather", "arguments": {"city": "Pa)", "ris\"}}\n</tool_call>\n<",
         R"(tool_call>{"name":"get_weather","arguments":{"city":")", "Lyon\"}}</tool_", "call>"}},
       {'.', {"Both", " are warm."}}});
  files["chat_template.jinja"] = ToolTemplate("tagged") + kCue;
  const TempFolder folder;
  const Outcome outcome = RunExample(SaveFiles(folder.path(), files));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, R"(Let me look.
get_weather({"city": "Paris"}) -> It is 21 degrees and sunny in Paris.
get_weather({"city":"Lyon"}) -> It is 21 degrees and sunny in Lyon.
Both are warm.
)");
}

TEST(ToolCallExample, AScriptedModelChoosesABareCallAndThenAnswers) {
  Files files = ScriptedModel(
      {{'?', {R"({"name)", R"(": "get_weather", "parameters)", R"(": {"city": "Paris"}})"}},
       {'.', {"It is warm."}}});
  files["chat_template.jinja"] = ToolTemplate("bare") + kCue;
  const TempFolder folder;
  const Outcome outcome = RunExample(SaveFiles(folder.path(), files));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, R"(get_weather({"city": "Paris"}) -> It is 21 degrees and sunny in Paris.
It is warm.
)");
}

TEST(ToolCallExample, AModelWithoutToolsRefuses) {
  const TempFolder folder;
  const Outcome outcome = RunExample(SaveFiles(folder.path()));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(Has(outcome.err, "FAILED_PRECONDITION"));
  EXPECT_TRUE(Has(outcome.err, "template has no tools"));
}

// SmolLM2-135M's own template has no tools, so it gets one that has, and is made to call.
TEST(ToolCallExample, TheRealModelFillsInACallAndUsesItsResult) {
  const char* model = std::getenv("REPRISE_TEST_MODEL");
  if (model == nullptr) GTEST_SKIP() << "set REPRISE_TEST_MODEL, as scripts/test does";
  const TempFolder folder;
  for (const char* file : {"config.json", "generation_config.json", "model.safetensors",
                           "tokenizer.json", "tokenizer_config.json"}) {
    std::filesystem::create_symlink(std::filesystem::absolute(model) / file, folder.path() / file);
  }
  Save(folder.path() / "chat_template.jinja", ToolTemplate("tagged"));
  const Outcome outcome = RunExample(folder.path(), {"--require"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const size_t result = outcome.out.find("-> It is 21 degrees and sunny in Paris.\n");
  ASSERT_NE(result, std::string::npos) << outcome.out;
  EXPECT_TRUE(Has(outcome.out.substr(outcome.out.find('\n', outcome.out.rfind("->"))), "21"));
}

}  // namespace
}  // namespace reprise
