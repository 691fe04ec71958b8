#include "tests/chat/tool_calls/tool_codecs.h"

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "tests/support/paths.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise {

std::string ToolTemplate(std::string_view name) {
  if (name == "smollm2") return ReadFile(SourcePath("templates/smollm2-tools.jinja")).value();
  return ReadFile(SourcePath(Cat("tests/chat/tool_calls/data/", name, ".jinja"))).value();
}

std::unique_ptr<TextCodec> CodecWithTools(std::string_view name, CallMarks marks,
                                          std::string_view source) {
  const bool bare = name == "bare";
  const TokenizerFolder folder(bare ? "llama_style" : "qwen_style");
  const auto token = [&](int id, std::string_view mark) {
    return Cat("\"", id, R"(": {"normalized": false, "content": ")", mark, R"(", "special": )",
               marks == CallMarks::kSpecial ? "true}" : "false}");
  };
  if (marks != CallMarks::kSpelled && bare) {
    folder.Replace("tokenizer_config.json", "{",
                   Cat(R"({"added_tokens_decoder": {)", token(804, "<|python_tag|>"), "},"));
  } else if (marks != CallMarks::kSpelled) {
    std::vector<std::string_view> names = {"<tool_call>", "</tool_call>"};
    if (name.starts_with("mistral")) names = {"[TOOL_CALLS]", "[ARGS]", "[CALL_ID]"};
    if (name == "granite") names = {"<|tool_call|>"};
    std::string tokens;
    for (size_t i = 0; i < names.size(); ++i) tokens += token(812 + i, names[i]) + ",";
    folder.Replace("tokenizer_config.json", "\"811\"", tokens + "\"811\"");
  }
  return folder.LoadWithTemplate(source.empty() ? ToolTemplate(name) : source).value();
}

std::string ReplaceFirst(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

}  // namespace reprise
