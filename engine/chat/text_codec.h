// A model's tokenizer and chat template together: all that the engine needs to turn requests
// into tokens and tokens into text.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/chat/output_decoder.h"
#include "engine/chat/prompt.h"
#include "engine/chat/tool_calls/tool_format.h"

namespace reprise {

class ChatTemplate;
class Tokenizer;
struct GgufVocabulary;
struct TokenizerFiles;

// Immutable, so any number of threads may use one at once.
class TextCodec {
 public:
  // The source of a chat template, from --chat-template, that replaces all of the model's own.
  using GivenTemplate = std::optional<std::string>;

  // Reads the files that engine/tokenizer/tokenizer_file_names.h lists. If the model's own template
  // is missing or cannot be parsed, loading succeeds and EncodeChat fails. If `chat_template`
  // cannot be parsed, loading fails.
  static absl::StatusOr<std::unique_ptr<TextCodec>> Load(const std::filesystem::path& folder,
                                                         const GivenTemplate& chat_template = {});

  // The codec gives the same ids as that of the folder that the GGUF file was converted from. An
  // error names the key at fault, and the caller adds the file's name.
  static absl::StatusOr<std::unique_ptr<TextCodec>> FromGguf(
      const GgufVocabulary& vocabulary, const GivenTemplate& chat_template = {});

  // For models with random weights: ids 0 to 255 are bytes, 256 and 257 are <|im_start|> and
  // <|im_end|> (the EOS), and each later id below `vocab_size` decodes to a made-up word.
  static absl::StatusOr<std::unique_ptr<TextCodec>> BuiltIn(
      int32_t vocab_size, const GivenTemplate& chat_template = {});

  ~TextCodec();

  // Tokenizes a raw prompt, in which added tokens' names become those tokens. If the tokenizer adds
  // a BOS, the prompt starts with exactly one. INVALID_ARGUMENT if `text` is not UTF-8. Given a
  // `context` length in tokens, a text that is far too long for it is not read to its end:
  // OUT_OF_RANGE then says how many tokens were found in how many bytes.
  absl::StatusOr<Prompt> EncodePrompt(std::string_view text, std::optional<int> context = {}) const;

  // Renders and tokenizes the conversation, ending with the text that opens the assistant's turn,
  // or with the message that `options` says to continue, which must have no calls.
  // FAILED_PRECONDITION if the model has no template that this interpreter can run, or none for
  // `tools`, or if the template would leave out a message, a tool or a call. INVALID_ARGUMENT if a
  // message, tool or call is malformed, or if the template refuses the messages or exceeds a limit.
  // The caller checks roles and their order. `context` is as for EncodePrompt.
  absl::StatusOr<Prompt> EncodeChat(std::span<const ChatMessage> messages,
                                    std::optional<bool> thinking, std::optional<int> context = {},
                                    std::span<const Tool> tools = {},
                                    const ChatOptions& options = {}) const;

  // Tokenizes a text to be embedded, as sentence-transformers does: after `prompt`, and between the
  // tokens that the tokenizer adds. With `as_chat`, the text is a user's message and the prompt a
  // system message. Errors are as for the two above.
  absl::StatusOr<Prompt> EncodeForEmbedding(const std::string& prompt, const std::string& text,
                                            bool as_chat, int context) const;

  // The text of valid `tokens`, with the names of special ones. Bytes that are not UTF-8 become
  // U+FFFD. The space that SentencePiece puts before a text is dropped.
  std::string Decode(std::span<const uint32_t> tokens) const;

  // A decoder for the answer to `prompt`. It must not outlive this codec. Each stop string must be
  // valid UTF-8, and not empty. With tools, the answer must follow the grammar that
  // tool_calls/answer_grammar.h builds from `rules`, and `seed` helps to determine the ids of its
  // calls. `matcher` has that grammar, and is needed only for calls in XML.
  OutputDecoder NewDecoder(const Prompt& prompt, std::vector<std::string> stop,
                           const AnswerRules& rules = {}, uint64_t seed = 0,
                           std::optional<Matcher> matcher = {}) const;

  const Vocabulary& vocabulary() const;
  // Valid ids are below this. A model's output matrix may have more rows.
  int32_t vocab_size() const;
  // The bytes of a valid id, which may be part of a character. A special token gives its name.
  std::string_view TokenBytes(int32_t token) const;
  // The eos_token that a folder names, or a GGUF's eos_token_id.
  std::optional<int32_t> eos_token() const { return eos_token_; }
  // OK, or the reason why every EncodeChat will fail: worth a warning at start-up.
  const absl::Status& chat_status() const { return chat_template_.status(); }

 private:
  TextCodec();
  static absl::StatusOr<std::unique_ptr<TextCodec>> Create(TokenizerFiles files);
  // Sets tool_template_, and learns how the model writes calls. An error says why tools cannot be
  // used.
  absl::StatusOr<ToolFormat> PrepareForTools(const TokenizerFiles& files);

  std::unique_ptr<const Tokenizer> tokenizer_;
  absl::StatusOr<std::unique_ptr<const ChatTemplate>> chat_template_;
  std::unique_ptr<const ChatTemplate> tool_template_;  // If the model has a second one for tools.
  absl::StatusOr<ToolFormat> tool_format_;
  std::optional<int32_t> eos_token_;
};

}  // namespace reprise
