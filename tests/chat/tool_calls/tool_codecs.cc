#include "tests/chat/tool_calls/tool_codecs.h"

#include "engine/base/file.h"
#include "engine/base/status.h"
#include "tests/support/paths.h"
#include "tests/tokenizer/tokenizer_folder.h"

namespace reprise {

std::string ToolTemplate(std::string_view name) {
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
    folder.Replace("tokenizer_config.json", "\"811\"",
                   Cat(token(812, "<tool_call>"), ",", token(813, "</tool_call>"), ",\"811\""));
  }
  return folder.LoadWithTemplate(source.empty() ? ToolTemplate(name) : source).value();
}

std::string ReplaceFirst(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

}  // namespace reprise
