#include "engine/chat/tool_calls/answer_grammar.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/base/utf8.h"
#include "engine/chat/tool_calls/tool_checks.h"
#include "engine/chat/tool_calls/tool_format.h"

namespace reprise {
namespace {

// Must agree with CallReader: in every answer that the grammar allows, CallReader has to find the
// same calls and text.
class AnswerGrammarBuilder {
 public:
  // `format` is null if there are no tools.
  AnswerGrammarBuilder(const AnswerRules& rules, const ToolFormat* format,
                       const Vocabulary& vocabulary, GrammarBuilder& builder)
      : rules_(rules), format_(format), vocabulary_(vocabulary), b_(builder) {}

  absl::StatusOr<Rule> Answer(ThinkingBlock thinking) {
    // The schema is compiled even if a call is required, so that a faulty schema is always refused.
    ASSIGN_OR_RETURN(const std::optional<Rule> document, Document());
    if (format_ == nullptr || rules_.tool_choice == ToolChoice::kNone) {
      return b_.AfterThinking(
          vocabulary_, thinking,
          document ? b_.Sequence({b_.Space(), *document}) : TextWithoutMarkup());
    }
    ASSIGN_OR_RETURN(const Rule object, CallObject());
    const Rule after_open =
        format_->close.empty() ? object : b_.Sequence({object, b_.Space(), Mark(format_->close)});
    const Rule open = EachFollowedBySpace({Mark(format_->open)});
    const Rule call = b_.Sequence({format_->bare ? b_.Optional(open) : open, after_open});

    Rule answer = 0;
    Rule after_call = MoreCalls(call);
    if (rules_.tool_choice == ToolChoice::kRequired) {
      answer = b_.Sequence({b_.Space(), call, after_call});
    } else if (document) {
      answer = b_.Sequence({b_.Space(), b_.Choice({*document, b_.Sequence({call, after_call})})});
    } else if (const Rule text = TextWithoutMarkup(); format_->several_calls) {
      answer = after_call = b_.Sequence({text, b_.Repeat(b_.Sequence({call, text}))});
    } else {
      answer = b_.Sequence({text, b_.Optional(b_.Sequence({call, after_call}))});
    }
    // The white space of a call that starts inside the thinking block. With the brace that follows,
    // it starts with one of kCallCues.
    const Rule blanks =
        b_.Choice({b_.Sequence({b_.Literal("\n"), b_.Space()}), b_.Optional(b_.Literal(" "))});
    return b_.AfterThinking(
        vocabulary_, thinking, answer,
        {{format_->open, kCallCues, b_.Sequence({blanks, after_open, after_call})}});
  }

 private:
  absl::StatusOr<std::optional<Rule>> Document() {
    if (rules_.json_schema.empty()) return std::nullopt;
    const absl::StatusOr<Rule> document = b_.Json(rules_.json_schema);
    if (!document.ok()) return WithContext(document.status(), "json_schema");
    return *document;
  }

  Rule TextWithoutMarkup() {
    std::vector<std::string> markup = CallOpenings(*format_, rules_.tools);
    if (!format_->close.empty()) markup.emplace_back(format_->close);
    return b_.Text(markup);
  }

  // What may follow a call in an answer without text: further calls, if they are allowed.
  Rule MoreCalls(Rule call) {
    if (!format_->several_calls || !rules_.tool_name.empty()) return b_.Space();
    const Rule separator = format_->separator.empty()
                               ? b_.Sequence({})
                               : b_.Optional(EachFollowedBySpace({b_.Literal(format_->separator)}));
    return b_.Sequence({b_.Space(), b_.Repeat(b_.Sequence({separator, call, b_.Space()}))});
  }

  absl::StatusOr<Rule> CallObject() {
    std::vector<Rule> heads;
    heads.reserve(kCallHeads.size());
    for (const std::string_view head : kCallHeads) heads.push_back(b_.Literal(head));
    const Rule key =
        EachFollowedBySpace({b_.Literal("\""), b_.Literal(","),
                             b_.Literal(Cat("\"", format_->arguments_key, "\"")), b_.Literal(":")});
    std::vector<Rule> tools;
    for (size_t i = 0; i < rules_.tools.size(); ++i) {
      const Tool& tool = rules_.tools[i];
      if (!rules_.tool_name.empty() && tool.name != rules_.tool_name) continue;
      const absl::StatusOr<Rule> arguments = Arguments(tool);
      if (!arguments.ok()) return WithContext(arguments.status(), Cat("tools[", i, "].parameters"));
      tools.push_back(b_.Sequence({b_.Literal(tool.name), key, *arguments}));
    }
    return b_.Sequence({b_.Choice(heads), b_.Choice(tools), b_.Space(), b_.Literal("}")});
  }

  absl::StatusOr<Rule> Arguments(const Tool& tool) {
    if (IsBlank(tool.parameters) || WithoutWhiteSpace(tool.parameters) == "{}")
      return b_.Literal("{}");
    return tool.strict ? b_.Json(tool.parameters, GrammarBuilder::Root::kObject)
                       : b_.LenientJson(tool.parameters, tool.name);
  }

  // `mark` as text or as its own token. Literal() covers every token except special ones, which
  // never match text, so those are listed.
  Rule Mark(std::string_view mark) {
    std::vector<Rule> forms = {b_.Literal(mark)};
    for (int32_t token = 0; token < vocabulary_.size(); ++token) {
      if (vocabulary_.is_special(token) && vocabulary_.bytes(token) == mark) {
        forms.push_back(b_.Token(token));
      }
    }
    return b_.Choice(forms);
  }

  Rule EachFollowedBySpace(const std::vector<Rule>& parts) {
    std::vector<Rule> spaced;
    for (const Rule part : parts) spaced.insert(spaced.end(), {part, b_.Space()});
    return b_.Sequence(spaced);
  }

  const AnswerRules& rules_;
  const ToolFormat* format_;
  const Vocabulary& vocabulary_;
  GrammarBuilder& b_;
};

// Encodes everything of the request that its grammar depends on. Each text is preceded by its
// length, so that different requests cannot share a key.
std::string CacheKey(const AnswerRules& rules, ThinkingBlock thinking) {
  std::string key = Cat(static_cast<int>(thinking), " ", static_cast<int>(rules.tool_choice));
  const auto add = [&](std::string_view text) { key += Cat(" ", text.size(), " ", text); };
  add(rules.json_schema);
  add(rules.tool_name);
  for (const Tool& tool : rules.tools) {
    add(tool.name);
    add(tool.parameters);
    add(tool.strict ? "strict" : "");
  }
  return key;
}

}  // namespace

absl::StatusOr<std::optional<Matcher>> MatcherFor(const AnswerRules& rules, const Prompt& prompt,
                                                  const Vocabulary& vocabulary,
                                                  GrammarCache& cache) {
  RETURN_IF_ERROR(CheckToolChoice(rules));
  if (rules.json_schema.empty() && prompt.tool_format == nullptr) return std::nullopt;
  const auto compose = [&](GrammarBuilder& builder) -> absl::StatusOr<Rule> {
    return AnswerGrammarBuilder(rules, prompt.tool_format, vocabulary, builder)
        .Answer(prompt.thinking);
  };
  ASSIGN_OR_RETURN(Matcher matcher, cache.Start(CacheKey(rules, prompt.thinking), compose));
  return matcher;
}

absl::StatusOr<std::optional<Matcher>> CallMatcherFor(const AnswerRules& rules,
                                                      const Prompt& prompt,
                                                      const Vocabulary& vocabulary,
                                                      GrammarCache& cache) {
  const bool is_bare = prompt.tool_format != nullptr && prompt.tool_format->bare;
  if (!is_bare || rules.json_schema.empty() || rules.tool_choice != ToolChoice::kAuto) {
    return std::nullopt;
  }
  return MatcherFor({.tools = rules.tools, .tool_choice = ToolChoice::kRequired}, prompt,
                    vocabulary, cache);
}

}  // namespace reprise
