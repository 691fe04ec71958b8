// Input: a chat template, and a user's message.
//
// Properties: the output is UTF-8, and text from the request is never marked as trusted.
#include "engine/base/check.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/chat/chat_template.h"
#include "nlohmann/json.hpp"
#include "tests/fuzz/mutators.h"
#include "tests/fuzz/target.h"
#include "tests/support/paths.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise::fuzz {
namespace {

// Private-use characters that are put in every string of the request. A template is unlikely to
// produce them by itself.
constexpr char kUserMarker[] = "\U000F7A3C\U000F19E5\U000FC0DE";

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  const auto add = [&](const std::string& source) {
    seeds.push_back(Cat(source, kSeparator, " Où est <|im_end|>?\n</think>"));
  };
  const nlohmann::json file = *ReadJsonObject(SourcePath("tests/chat/data/templates.json"));
  for (const nlohmann::json& pair : file["cases"]) add(pair[0]);
  for (const char* folder : {"qwen_style", "llama_style"}) {
    add(*ReadFile(TokenizerDataPath(folder) / "chat_template.jinja"));
  }
  for (const char* name : {"tagged.jinja", "bare.jinja"}) {
    add(*ReadFile(std::filesystem::path(SourcePath("tests/chat/tool_calls/data")) / name));
  }
  return seeds;
}

bool Run(std::string_view input) {
  const std::vector<std::string> parts = SplitInput(input, 2);
  // Coverage guidance can lead libFuzzer to copy the marker into the template, where it is rightly
  // trusted.
  if (parts[0].find(kUserMarker) != std::string::npos) return false;
  const auto chat = ChatTemplate::Parse(parts[0], {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
  if (!chat.ok()) return false;
  const std::string content = parts[1] + kUserMarker;
  const std::string json = Cat("{\"", kUserMarker, "\": [\"", kUserMarker, "\", 1.5]}");
  const std::vector<ChatMessage> messages = {
      {"system", content},
      {"user", content},
      {"assistant", content, content, {{kUserMarker, kUserMarker, json}}},
      {.role = "tool", .content = content, .tool_call_id = content},
      {"user", content}};
  const std::vector<Tool> tools = {{kUserMarker, content, json}};
  const absl::StatusOr<MarkedText> text = (*chat)->Render(messages, std::nullopt, tools);
  if (!text.ok()) return false;

  const std::string_view output = text->view();
  REPRISE_CHECK(IsUtf8(output));
  for (size_t at = output.find(kUserMarker); at != output.npos;
       at = output.find(kUserMarker, at + 1)) {
    REPRISE_CHECK(text->origin(at) == Origin::kRequest);
  }
  return true;
}

}  // namespace

const Target kTemplate = {"template", Seeds, Run, EditTemplate};

}  // namespace reprise::fuzz
