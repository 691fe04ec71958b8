#include "engine/chat/text_codec.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/chat/chat_renderer.h"
#include "engine/chat/chat_template.h"
#include "engine/chat/harmony/syntax.h"
#include "engine/chat/tool_calls/call_ids.h"
#include "engine/chat/tool_calls/tool_checks.h"
#include "engine/tokenizer/built_in.h"
#include "engine/tokenizer/gguf_tokenizer.h"
#include "engine/tokenizer/tokenizer.h"
#include "engine/tokenizer/tokenizer_files.h"

namespace reprise {
namespace {

// Whether `mark` comes just before the answer, ignoring white space, and the template wrote it, not
// the request.
bool AnswerFollowsMark(const RenderedChat& rendered, std::string_view mark) {
  const MarkedText& chat = rendered.text;
  const size_t end = rendered.answer_start -
                     TrailingBytes(chat.view().substr(0, rendered.answer_start), IsWhiteSpace);
  if (!chat.view().substr(0, end).ends_with(mark)) return false;
  const size_t begin = end - mark.size();
  return chat.origin(begin) == Origin::kTrusted && chat.RunEnd(begin) >= end;
}

ThinkingBlock ThinkingAfter(const RenderedChat& chat, const Vocabulary& vocabulary) {
  const ThinkingMarks& marks = vocabulary.thinking_marks();
  if (AnswerFollowsMark(chat, Cat(marks.open, marks.label))) return ThinkingBlock::kOpen;
  const bool may_open = vocabulary.uses_harmony()
                            ? AnswerFollowsMark(chat, Cat(harmony::kStart, harmony::kRole))
                            : vocabulary.can_think() && !AnswerFollowsMark(chat, marks.close);
  return may_open ? ThinkingBlock::kMayOpen : ThinkingBlock::kNone;
}

absl::Status UseGivenTemplate(const TextCodec::GivenTemplate& source, TokenizerFiles& files) {
  if (!source) return absl::OkStatus();
  const absl::Status status = ChatTemplate::Parse(*source, {}).status();
  if (!status.ok()) {
    return InvalidArgument("the given chat template cannot be used: ", status.message());
  }
  files.chat_template = source;
  files.tool_template.reset();
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<const ChatTemplate>> ParseOwnTemplate(
    const std::optional<std::string>& source, const TokenizerFiles& files) {
  constexpr std::string_view kAdvice = "; send a raw prompt, or serve it with --chat-template";
  if (!source) return absl::FailedPreconditionError(Cat("the model has no chat template", kAdvice));
  auto parsed = ChatTemplate::Parse(*source, files.token_names);
  if (parsed.ok()) return parsed;
  return absl::FailedPreconditionError(
      Cat("the model's chat template cannot be used: ", parsed.status().message(), kAdvice));
}

// The last token that stands for `bytes`.
std::optional<int32_t> FindToken(const Vocabulary& vocabulary, std::string_view bytes) {
  for (int32_t token = vocabulary.size() - 1; token >= 0; --token) {
    if (vocabulary.bytes(token) == bytes) return token;
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<int32_t>> FindEos(const Vocabulary& vocabulary,
                                               const TokenizerFiles& files) {
  if (files.eos >= vocabulary.size()) {
    return InvalidArgument("the EOS token's id is ", *files.eos, ", but there are only ",
                           vocabulary.size(), " tokens");
  }
  const auto name = files.token_names.find("eos_token");
  if (files.eos || name == files.token_names.end()) return files.eos;
  if (const std::optional<int32_t> token = FindToken(vocabulary, name->second)) return token;
  return InvalidArgument("no token is named ", Excerpt(name->second),
                         ", which tokenizer_config.json or "
                         "special_tokens_map.json gives as the eos_token");
}

absl::StatusOr<MarkedText> RenderSampleChat(const TokenizerFiles& files) {
  if (!files.chat_template) return absl::NotFoundError("there is no chat template");
  ASSIGN_OR_RETURN(const auto chat_template,
                   ChatTemplate::Parse(*files.chat_template, files.token_names));
  return chat_template->Render({{{"user", "Hi"}}}, {});
}

}  // namespace

absl::StatusOr<std::unique_ptr<TextCodec>> TextCodec::Load(const std::filesystem::path& folder,
                                                           const GivenTemplate& chat_template) {
  ASSIGN_OR_RETURN(TokenizerFiles files, ReadTokenizerFiles(folder));
  RETURN_IF_ERROR(UseGivenTemplate(chat_template, files));
  absl::StatusOr<std::unique_ptr<TextCodec>> codec = Create(std::move(files));
  if (!codec.ok()) return WithContext(codec.status(), (folder / "tokenizer.json").string());
  return codec;
}

absl::StatusOr<std::unique_ptr<TextCodec>> TextCodec::FromGguf(const GgufVocabulary& vocabulary,
                                                               const GivenTemplate& chat_template) {
  ASSIGN_OR_RETURN(TokenizerFiles files, TokenizerFromGguf(vocabulary, RenderSampleChat));
  RETURN_IF_ERROR(UseGivenTemplate(chat_template, files));
  absl::StatusOr<std::unique_ptr<TextCodec>> codec = Create(std::move(files));
  if (!codec.ok()) return WithContext(codec.status(), "tokenizer.ggml");
  return codec;
}

absl::StatusOr<std::unique_ptr<TextCodec>> TextCodec::BuiltIn(int32_t vocab_size,
                                                              const GivenTemplate& chat_template) {
  ASSIGN_OR_RETURN(TokenizerFiles files, BuiltInTokenizer(vocab_size));
  RETURN_IF_ERROR(UseGivenTemplate(chat_template, files));
  return Create(std::move(files));
}

absl::StatusOr<std::unique_ptr<TextCodec>> TextCodec::Create(TokenizerFiles files) {
  std::unique_ptr<TextCodec> codec(new TextCodec);
  for (const auto* source : {&files.chat_template, &files.tool_template}) {
    if (*source) files.spec.vocabulary.FindThinkingMarksInTemplate(**source);
  }
  ASSIGN_OR_RETURN(codec->tokenizer_, Tokenizer::Create(std::move(files.spec)));
  ASSIGN_OR_RETURN(codec->eos_token_, FindEos(codec->tokenizer_->vocabulary(), files));
  codec->chat_template_ = ParseOwnTemplate(files.chat_template, files);
  codec->tool_format_ = codec->PrepareForTools(files);
  return codec;
}

absl::StatusOr<ToolFormat> TextCodec::PrepareForTools(const TokenizerFiles& files) {
  if (files.tool_template) {
    ASSIGN_OR_RETURN(tool_template_, ParseOwnTemplate(files.tool_template, files));
  } else {
    RETURN_IF_ERROR(chat_status());
  }
  ASSIGN_OR_RETURN(ToolFormat format,
                   LearnToolFormat(tool_template_ != nullptr ? *tool_template_ : **chat_template_));
  format.open_is_token = FindToken(vocabulary(), format.open).has_value();
  const bool has_token =
      format.needed_token.empty() || FindToken(vocabulary(), format.needed_token);
  if (!has_token || (format.syntax == CallSyntax::kHarmony) != vocabulary().uses_harmony()) {
    return absl::FailedPreconditionError(
        Cat("the chat template writes calls as ", format.description,
            ", which the model's tokens do not fit; serve the model with its own template"));
  }
  return format;
}

TextCodec::TextCodec() = default;
TextCodec::~TextCodec() = default;

absl::StatusOr<Prompt> TextCodec::EncodePrompt(std::string_view text,
                                               std::optional<int> context) const {
  if (!IsUtf8(text)) return InvalidArgument("prompt is not valid UTF-8");
  const MarkedText marked(text);
  if (context) RETURN_IF_ERROR(tokenizer_->RefuseIfFarTooLong(marked, *context));
  ASSIGN_OR_RETURN(std::vector<int32_t> tokens, tokenizer_->Encode(marked));
  const std::optional<int32_t> bos = tokenizer_->bos();
  if (bos && (tokens.empty() || tokens.front() != *bos)) tokens.insert(tokens.begin(), *bos);
  return Prompt{.tokens = std::move(tokens)};
}

absl::StatusOr<Prompt> TextCodec::EncodeChat(std::span<const ChatMessage> messages,
                                             std::optional<bool> thinking,
                                             std::optional<int> context,
                                             std::span<const Tool> tools,
                                             const ChatOptions& options) const {
  RETURN_IF_ERROR(CheckTools(messages, tools));
  RETURN_IF_ERROR(tools.empty() ? chat_status() : WithContext(tool_format_.status(), "tools"));
  const bool uses_tool_template = !tools.empty() && tool_template_ != nullptr;
  const bool has_format = tool_format_.ok() && (uses_tool_template || tool_template_ == nullptr);
  const ThinkingMarks& marks = vocabulary().thinking_marks();
  const auto check_length = [&](const MarkedText& text) {
    return context ? tokenizer_->RefuseIfFarTooLong(text, *context) : absl::OkStatus();
  };
  const ChatRenderer renderer = {uses_tool_template ? *tool_template_ : **chat_template_,
                                 has_format ? &*tool_format_ : nullptr, marks, check_length};
  ASSIGN_OR_RETURN(const RenderedChat chat, renderer.Render(messages, thinking, tools, options));

  Prompt prompt = {
      .thinking = ThinkingAfter(chat, vocabulary()),
      .is_chat = true,
      .strips_first_space = tokenizer_->spaces().stripped_by_decoder && chat.continued_text.empty(),
      .continued_text = chat.continued_text};
  // The BOS is the template's to write.
  ASSIGN_OR_RETURN(prompt.tokens, tokenizer_->Encode(chat.text));
  if (!tools.empty()) {
    prompt.tool_format = &*tool_format_;
    prompt.conversation_digest = ConversationDigest(messages);
  }
  return prompt;
}

absl::StatusOr<Prompt> TextCodec::EncodeForEmbedding(const std::string& prompt,
                                                     const std::string& text, bool as_chat,
                                                     int context) const {
  if (!IsUtf8(text)) return InvalidArgument("the text is not valid UTF-8");
  MarkedText whole;
  if (as_chat) {
    RETURN_IF_ERROR(chat_status());
    const std::vector<ChatMessage> messages = {{"system", prompt}, {"user", text}};
    ASSIGN_OR_RETURN(whole, (*chat_template_)
                                ->Render(std::span(messages).subspan(prompt.empty() ? 1 : 0),
                                         std::nullopt, {}, {.add_generation_prompt = false}));
  } else {
    whole.Append(prompt + text);
  }
  RETURN_IF_ERROR(tokenizer_->RefuseIfFarTooLong(whole, context));
  ASSIGN_OR_RETURN(std::vector<int32_t> tokens, tokenizer_->Encode(whole));
  if (const auto bos = tokenizer_->bos(); bos && !as_chat) tokens.insert(tokens.begin(), *bos);
  if (const auto last = tokenizer_->closing_token(); last && !as_chat) tokens.push_back(*last);
  return Prompt{.tokens = std::move(tokens)};
}

std::string TextCodec::Decode(std::span<const uint32_t> tokens) const {
  Utf8Stream utf8;
  std::string text;
  for (const uint32_t token : tokens) text += utf8.Add(TokenBytes(static_cast<int32_t>(token)));
  if (tokenizer_->spaces().stripped_by_decoder && text.starts_with(' ')) text.erase(0, 1);
  return text + utf8.Finish();
}

OutputDecoder TextCodec::NewDecoder(const Prompt& prompt, std::vector<std::string> stop,
                                    const AnswerRules& rules, uint64_t seed,
                                    std::optional<Matcher> matcher) const {
  return {vocabulary(), prompt, std::move(stop), rules, seed, std::move(matcher)};
}

const Vocabulary& TextCodec::vocabulary() const { return tokenizer_->vocabulary(); }

int32_t TextCodec::vocab_size() const { return tokenizer_->vocabulary().size(); }

std::string_view TextCodec::TokenBytes(int32_t token) const {
  return tokenizer_->vocabulary().bytes(token);
}

}  // namespace reprise
