// A chat template, and a user's message. The output is UTF-8, and what the user wrote never passes
// for the template's own text.
#include "engine/base/check.h"
#include "engine/base/file.h"
#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/chat/chat_template.h"
#include "nlohmann/json.hpp"
#include "tests/fuzz/target.h"
#include "tests/support/paths.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise::fuzz {
namespace {

// Every message holds it, and no template is likely to come upon its spelling.
constexpr char kUsersOwn[] = "\U000F7A3C\U000F19E5\U000FC0DE";

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  const auto add = [&](const std::string& source) {
    seeds.push_back(Cat(source, kSeparator, " Où est <|im_end|>?\n</think>"));
  };
  const nlohmann::json file = *ReadJsonObject(DataPath("templates.json"));
  for (const nlohmann::json& pair : file["cases"]) add(pair[0]);
  for (const char* folder : {"qwen_style", "llama_style"}) {
    add(*ReadFile(DataPath(folder) / "chat_template.jinja"));
  }
  for (const char* name : {"tagged.jinja", "bare.jinja"}) {
    add(*ReadFile(std::filesystem::path(SourcePath("tests/chat/tool_calls/data")) / name));
  }
  return seeds;
}

bool Run(std::string_view input) {
  const std::vector<std::string> parts = Parts(input, 2);
  // Coverage leads a fuzzer even to a spelling that it could not guess.
  if (parts[0].find(kUsersOwn) != std::string::npos) return false;
  const auto chat = ChatTemplate::Parse(parts[0], {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
  if (!chat.ok()) return false;
  const std::string content = parts[1] + kUsersOwn;
  const std::string json = Cat("{\"", kUsersOwn, "\": [\"", kUsersOwn, "\", 1.5]}");
  const std::vector<ChatMessage> messages = {
      {"system", content},
      {"user", content},
      {"assistant", content, content, {{kUsersOwn, kUsersOwn, json}}},
      {.role = "tool", .content = content, .tool_call_id = content},
      {"user", content}};
  const std::vector<Tool> tools = {{kUsersOwn, content, json}};
  const absl::StatusOr<MarkedText> text = (*chat)->Render(messages, std::nullopt, tools);
  if (!text.ok()) return false;

  const std::string_view output = text->view();
  REPRISE_CHECK(IsUtf8(output));
  for (size_t at = output.find(kUsersOwn); at != output.npos; at = output.find(kUsersOwn, at + 1)) {
    REPRISE_CHECK(text->origin(at) == Origin::kRequest);
  }
  return true;
}

}  // namespace

const Target kTemplate = {"template", Seeds, Run};

}  // namespace reprise::fuzz
