// Runs examples/tool_call.py against the server binary.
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

// The tiny model, with weights under which each token determines the next. After a prompt whose
// last character is a key of `scripts`, it generates that key's pieces, one token each, and then
// the EOS.
Files ScriptedModel(const std::map<char, std::vector<std::string>>& scripts) {
  constexpr int32_t kEos = ByteTokenizerFolder::kVocabulary - 1;
  // Pairs of a token and its successor. Pair i uses element i of the hidden state.
  std::vector<std::pair<int32_t, int32_t>> transitions;
  std::string vocabulary = R"("vocab": {)";
  int32_t unused = ByteTokenizerFolder::kVocabulary;
  for (const auto& [last_character, pieces] : scripts) {
    int32_t token = static_cast<unsigned char>(last_character);
    for (const std::string& piece : pieces) {
      vocabulary += Cat("\"", absl::StrReplaceAll(piece, {{" ", "Ġ"}, {"\n", "Ċ"}, {"\"", "\\\""}}),
                        "\": ", unused, ", ");
      transitions.emplace_back(token, unused);
      token = unused++;
    }
    transitions.emplace_back(token, kEos);
  }

  RecordedModel model = RecordModel(TinyCheckpoint(), unused).value();
  for (auto& [name, weight] : model.weights) {
    constexpr uint16_t kOne = 0x3F80;  // In BF16.
    const Shape shape = weight.source.shape;
    std::vector<uint16_t> values(shape.rows * shape.width, shape.rows == 1 ? kOne : 0);
    for (size_t i = 0; i < transitions.size(); ++i) {
      if (name == "model.embed_tokens.weight")
        values[transitions[i].first * shape.width + i] = kOne;
      if (name == "lm_head.weight") values[transitions[i].second * shape.width + i] = kOne;
    }
    weight.source.read = [values](int64_t, int64_t, std::byte* out) {  // Only called for all rows.
      std::ranges::copy(std::as_bytes(std::span(values)), out);
      return absl::OkStatus();
    };
  }
  Files files = TinyModelFiles();
  files["model.safetensors"] = SafetensorsOf(model);
  files["tokenizer.json"] = ReplaceFirst(files["tokenizer.json"], R"("vocab": {)", vocabulary);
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

// Appended to a template, makes the prompt end with the last message's last character, which
// selects the script: "?" for the question, and "." for the tool's result.
constexpr char kRepeatLastCharacter[] = "{{ messages[-1].content[-1] }}";

TEST(ToolCallExample, AScriptedModelChoosesTwoTaggedCallsAndThenAnswers) {
  Files files = ScriptedModel(
      {{'?',
        {"Let me look.\n<tool", "_call>\n{\"name\": \"get_",
         R"(weather", "arguments": {"city": "Pa)", "ris\"}}\n</tool_call>\n<",
         R"(tool_call>{"name":"get_weather","arguments":{"city":")", "Lyon\"}}</tool_", "call>"}},
       {'.', {"Both", " are warm."}}});
  files["chat_template.jinja"] = ToolTemplate("tagged") + kRepeatLastCharacter;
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
  files["chat_template.jinja"] = ToolTemplate("bare") + kRepeatLastCharacter;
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

// SmolLM2-135M's own template has no tools, so the test substitutes one that has, and requires a
// call.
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
