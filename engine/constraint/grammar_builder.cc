#include "engine/constraint/grammar_builder.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

#include "engine/base/status.h"
#include "engine/constraint/automata/free_text.h"
#include "engine/constraint/grammar.h"
#include "engine/constraint/incremental_parser.h"
#include "engine/constraint/schema/json_compiler.h"
#include "engine/constraint/schema/lenient_reader.h"

namespace reprise {

using constraint::Lexeme;
using constraint::Node;
using constraint::NodeId;

struct GrammarBuilder::Parts {
  // A rule is a recipe: given where to go afterward, it adds nodes and returns the first.
  using Recipe = std::function<NodeId(NodeId next)>;

  explicit Parts(int64_t max_steps)
      : grammar(std::make_shared<Grammar>(max_steps)), lenient_reader(max_steps) {}

  Rule Add(Recipe recipe) {
    recipes.push_back(std::move(recipe));
    return recipes.size() - 1;
  }

  Rule Reading(const Lexeme* lexeme) {
    return Add([=, this](NodeId next) { return grammar->Read(lexeme, next); });
  }

  Rule Tokens(Node::Kind kind, const std::vector<int32_t>& tokens) {
    return Add([=, this](NodeId next) {
      if (kind == Node::Kind::kToken && tokens.empty()) return Grammar::kNowhere;
      return grammar->Add({.kind = kind, .next = next, .tokens = tokens});
    });
  }

  NodeId Nodes(Rule rule, NodeId next) {
    if (!grammar->budget().Spend(10)) return Grammar::kNowhere;
    if (const auto found = made.find({rule, next}); found != made.end()) return found->second;
    const NodeId first = recipes[rule](next);
    return made[{rule, next}] = first;
  }

  std::shared_ptr<Grammar> grammar;
  constraint::LenientReader lenient_reader;
  constraint::JsonCompiler json{*grammar};
  std::vector<Recipe> recipes;  // [rule]
  absl::flat_hash_map<std::pair<Rule, NodeId>, NodeId> made;
};

GrammarBuilder::GrammarBuilder(int64_t max_steps) : parts_(std::make_unique<Parts>(max_steps)) {}
GrammarBuilder::~GrammarBuilder() = default;

Rule GrammarBuilder::Literal(std::string_view bytes) {
  Grammar& grammar = *parts_->grammar;
  return parts_->Reading(grammar.Keep(
      Lexeme::Kind::kText, constraint::OneOf({constraint::Bytes(bytes)}, grammar.budget())));
}

Rule GrammarBuilder::Text(std::span<const std::string> without) {
  Grammar& grammar = *parts_->grammar;
  return parts_->Reading(
      grammar.Keep(Lexeme::Kind::kText, constraint::FreeText(without, grammar.budget())));
}

Rule GrammarBuilder::Space() { return parts_->Reading(parts_->json.space()); }

Rule GrammarBuilder::Token(int32_t token) { return parts_->Tokens(Node::Kind::kToken, {token}); }

Rule GrammarBuilder::Sequence(const std::vector<Rule>& parts) {
  return parts_->Add([=, this](NodeId next) {
    for (auto part = parts.rbegin(); part != parts.rend(); ++part)
      next = parts_->Nodes(*part, next);
    return next;
  });
}

Rule GrammarBuilder::Choice(const std::vector<Rule>& options) {
  return parts_->Add([=, this](NodeId next) {
    const NodeId fork = parts_->grammar->Fork();
    for (const Rule option : options) parts_->grammar->AddOption(fork, parts_->Nodes(option, next));
    return fork;
  });
}

Rule GrammarBuilder::Optional(Rule rule) { return Choice({rule, Sequence({})}); }

Rule GrammarBuilder::Repeat(Rule rule) {
  return parts_->Add([=, this](NodeId next) {
    const NodeId loop = parts_->grammar->Fork({next});
    parts_->grammar->AddOption(loop, parts_->Nodes(rule, loop));
    return loop;
  });
}

absl::StatusOr<Rule> GrammarBuilder::Json(std::string_view schema, Root root) {
  ASSIGN_OR_RETURN(const auto* value, parts_->json.Compile(schema, root == Root::kObject));
  return parts_->Add([=, this](NodeId next) { return parts_->json.Read(*value, next); });
}

absl::StatusOr<Rule> GrammarBuilder::LenientJson(std::string_view schema, const std::string& name) {
  Grammar& grammar = *parts_->grammar;
  ASSIGN_OR_RETURN(auto reading, parts_->lenient_reader.Read(schema, grammar.budget()));
  ASSIGN_OR_RETURN(const auto* value, parts_->json.Compile(reading.schema, /*object_only=*/true));
  grammar.SetUnchecked(name, std::move(reading.unchecked));
  return parts_->Add([=, this](NodeId next) { return parts_->json.Read(*value, next); });
}

Rule GrammarBuilder::AfterThinking(const Vocabulary& vocabulary, ThinkingBlock block, Rule answer,
                                   const std::optional<EarlyAnswer>& early) {
  if (block == ThinkingBlock::kNone) return answer;
  const auto find = [&](const auto& wanted) {
    std::vector<int32_t> found;
    for (int32_t token = 0; token < vocabulary.size(); ++token) {
      if (wanted(vocabulary.bytes(token))) found.push_back(token);
    }
    return found;
  };
  const auto token_of = [&](std::string_view mark) {
    return parts_->Tokens(Node::Kind::kToken, find([&](auto bytes) { return bytes == mark; }));
  };
  const auto any_token_but = [&](const auto& unwanted) {
    return parts_->Tokens(Node::Kind::kOtherToken, find(unwanted));
  };

  // A model that has tokens for the marks is only quoting one when it spells it out.
  const ThinkingMarks& marks = vocabulary.thinking_marks();
  const bool has_tokens = vocabulary.has_thinking_tokens();
  const auto mark = [&](std::string_view text) {
    return has_tokens ? token_of(text) : Literal(text);
  };
  const auto is_early_mark = [&](std::string_view bytes) { return early && bytes == early->mark; };
  const auto is_mark = [&](auto bytes) { return bytes == marks.close || is_early_mark(bytes); };
  std::vector<Rule> endings = {Sequence({mark(marks.close), answer})};
  Rule thoughts = 0;
  if (has_tokens && !early) {
    thoughts = Repeat(any_token_but(is_mark));
  } else if (has_tokens && !find(is_early_mark).empty()) {
    // A token that is no mark, and does not go on with a cue of which `begun` has been read.
    const auto no_cue_after = [&](std::string_view begun) {
      return any_token_but([&](std::string_view bytes) {
        return is_mark(bytes) || std::ranges::any_of(early->cues, [&](std::string_view cue) {
                 if (bytes.empty() || !cue.starts_with(begun)) return false;
                 cue.remove_prefix(begun.size());
                 return bytes.starts_with(cue) || cue.starts_with(bytes);
               });
      });
    };
    std::vector<Rule> after_mention = {no_cue_after("")};
    for (const std::string_view cue : early->cues) {
      const std::string_view first = cue.substr(0, 1);
      if (first != cue) after_mention.push_back(Sequence({token_of(first), no_cue_after(first)}));
    }
    const Rule early_mark = token_of(early->mark);
    thoughts =
        Repeat(Choice({any_token_but(is_mark), Sequence({early_mark, Choice(after_mention)})}));
    endings.push_back(Sequence({early_mark, Choice({endings[0], early->rest})}));
  } else {
    std::vector<std::string> without = {std::string(marks.close)};
    if (early) {
      for (const std::string_view cue : early->cues) without.push_back(Cat(early->mark, cue));
      endings.push_back(
          Sequence({Choice({Literal(early->mark), token_of(early->mark)}), early->rest}));
    }
    thoughts = Text(without);
  }
  const Rule rest = Sequence({thoughts, Choice(endings)});
  if (block == ThinkingBlock::kOpen) return rest;
  return Choice({Sequence({Space(), mark(marks.open), rest}), answer});
}

absl::StatusOr<std::shared_ptr<const Grammar>> GrammarBuilder::Build(Rule start) && {
  Grammar& grammar = *parts_->grammar;
  const NodeId first = parts_->Nodes(start, Grammar::kReturn);
  RETURN_IF_ERROR(grammar.budget().Check());
  grammar.Finish(first);
  if (grammar.node(grammar.start()).depth_needed > constraint::kMaxAnswerDepth) {
    return InvalidArgument("no answer matches the grammar");
  }
  return parts_->grammar;
}

bool GrammarBuilder::ran_out_of_steps() const { return parts_->grammar->budget().exhausted(); }

bool Matches(const Grammar& grammar, std::string_view text) {
  constraint::Budget unlimited(std::numeric_limits<int64_t>::max());
  constraint::Stepper stepper(grammar, unlimited);
  Position position = stepper.Start();
  for (const char byte : text) {
    position = stepper.AfterByte(position, byte, constraint::Spelling::kAnything);
  }
  return position.may_end;
}

}  // namespace reprise
