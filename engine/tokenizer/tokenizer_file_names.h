// The files of a model's folder that its tokenizer and chat templates are read from. Hub downloads
// and the model's fingerprint use this list too.
#pragma once

#include <array>

namespace reprise {

inline constexpr char kTokenizerFile[] = "tokenizer.json";
inline constexpr char kTokenizerConfigFile[] = "tokenizer_config.json";
inline constexpr char kSpecialTokensFile[] = "special_tokens_map.json";
inline constexpr char kChatTemplateFile[] = "chat_template.jinja";
inline constexpr char kDefaultTemplateFile[] = "additional_chat_templates/default.jinja";
inline constexpr char kToolTemplateFile[] = "additional_chat_templates/tool_use.jinja";

inline constexpr std::array<const char*, 5> kOptionalTokenizerFiles = {
    kTokenizerConfigFile, kSpecialTokensFile, kChatTemplateFile, kDefaultTemplateFile,
    kToolTemplateFile};

}  // namespace reprise
