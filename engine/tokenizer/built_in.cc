#include "engine/tokenizer/built_in.h"

#include <string>
#include <string_view>

#include "engine/base/status.h"

namespace reprise {
namespace {

constexpr int32_t kStartOfTurn = 256;
constexpr int32_t kEndOfTurn = 257;
constexpr int32_t kFirstWord = 258;

constexpr std::string_view kTemplate = R"(
{%- if tools %}
<|im_start|>system
You may call these tools, each in a <tool_call> block:
{% for tool in tools %}
{{ tool.function | tojson }}
{% endfor %}
<|im_end|>
{% endif %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls %}
<tool_call>
{{ call.function | tojson }}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
<|im_start|>assistant
{{ '' }})";

// A different word for each number, so that different answers read differently.
std::string MadeUpWord(size_t number) {
  constexpr std::string_view kConsonants = "bdfghklmnprstvz";
  constexpr std::string_view kVowels = "aeiou";
  std::string word = " ";
  do {
    for (const std::string_view letters : {kConsonants, kVowels}) {
      word += letters[number % letters.size()];
      number /= letters.size();
    }
  } while (number > 0);
  return word;
}

}  // namespace

absl::StatusOr<TokenizerFiles> BuiltInTokenizer(int32_t vocab_size) {
  if (vocab_size < kFirstWord || vocab_size > Vocabulary::kMaxSize) {
    return InvalidArgument("the built-in tokenizer needs a vocabulary of ", kFirstWord, " to ",
                           Vocabulary::kMaxSize, " tokens, not ", vocab_size);
  }
  TokenizerFiles files = {.token_names = {{"eos_token", "<|im_end|>"}},
                          .chat_template = std::string(kTemplate)};
  TokenizerSpec& spec = files.spec;
  for (int32_t token = vocab_size - 1; token >= kFirstWord; --token) {
    spec.vocabulary.Set(token, MadeUpWord(token - kFirstWord));
  }
  for (int32_t byte = 0; byte < 256; ++byte) {
    spec.vocabulary.Set(byte, std::string(1, byte));
    spec.bpe.ids[std::string(1, byte)] = byte;
  }
  spec.added_tokens = {{.id = kStartOfTurn, .name = "<|im_start|>", .special = true},
                       {.id = kEndOfTurn, .name = "<|im_end|>", .special = true}};
  return files;
}

}  // namespace reprise
