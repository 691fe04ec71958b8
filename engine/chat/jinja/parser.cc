#include "engine/chat/jinja/parser.h"

#include <utility>

#include "engine/base/utf8.h"
#include "engine/chat/jinja/expression_parser.h"
#include "engine/chat/jinja/lexer.h"

namespace reprise::jinja {
namespace {

class Parser {
 public:
  explicit Parser(Cursor& in) : in_(in), expressions_(in) {}

  absl::StatusOr<Body> ParseTemplate() {
    ASSIGN_OR_RETURN(Body body, ParseBody(Context()));
    if (in_.Take("{%")) return in_.Unexpected("a tag that opens a block");
    return body;
  }

 private:
  using Parsed = absl::StatusOr<Statement::Node>;

  // What encloses a statement.
  struct Context {
    bool in_loop = false;
    bool top_level = true;  // In no loop or macro.
  };

  // Parses statements up to the end of the template, or to a tag that closes or divides a block.
  absl::StatusOr<Body> ParseBody(Context context) {
    const Nesting nesting(depth_);
    RETURN_IF_ERROR(nesting.status());
    Body body;
    while (in_.Peek().kind != Lexeme::Kind::kEnd) {
      const std::string& tag = in_.Peek(1).text;
      if (in_.At("{%") && (tag.starts_with("end") || tag == "elif" || tag == "else")) break;
      const int line = in_.Peek().line;
      ASSIGN_OR_RETURN(Statement::Node node, ParseStatement(context));
      body.push_back({line, std::move(node)});
    }
    return body;
  }

  // Closes the tag that is being parsed, and parses the body after it.
  absl::StatusOr<Body> ParseBlock(Context context) {
    RETURN_IF_ERROR(in_.Expect("%}"));
    return ParseBody(context);
  }

  bool TakeTag(std::string_view name) {
    return in_.At(name, 1) && in_.Take("{%") && in_.Take(name);
  }

  // Consumes the closing tag named `end`, and returns `node`.
  Parsed Close(Statement::Node node, std::string_view end) {
    in_.Take("{%");
    RETURN_IF_ERROR(in_.Expect(end));
    RETURN_IF_ERROR(in_.Expect("%}"));
    return node;
  }

  Parsed ParseStatement(Context context) {
    if (in_.Peek().kind == Lexeme::Kind::kText) return Print{{.literal = Value(in_.Next().text)}};
    if (in_.Take("{{")) {
      ASSIGN_OR_RETURN(Expression value, expressions_.ParseTuple());
      RETURN_IF_ERROR(in_.Expect("}}"));
      return Print{std::move(value)};
    }
    RETURN_IF_ERROR(in_.Expect("{%"));
    ASSIGN_OR_RETURN(const std::string tag, in_.ExpectName());
    if (tag == "if") return ParseIf(context);
    if (tag == "for") return ParseFor(context);
    if (tag == "set") return ParseSet(context);
    if (tag == "filter") return ParseFilter(context);
    if (tag == "with") return ParseWith(context);
    if (tag == "macro") return ParseMacro(context);
    if (tag == "generation") return ParseGeneration(context);
    if (tag != "break" && tag != "continue") {
      return TemplateError("unsupported tag `", Excerpt(tag), "`");
    }
    if (!context.in_loop) return TemplateError("`", tag, "` outside a loop");
    RETURN_IF_ERROR(in_.Expect("%}"));
    return tag == "break" ? Jump::kBreak : Jump::kContinue;
  }

  Parsed ParseIf(Context context) {
    If node;
    do {
      If::Branch& branch = node.branches.emplace_back();
      ASSIGN_OR_RETURN(branch.condition, expressions_.Parse());
      ASSIGN_OR_RETURN(branch.body, ParseBlock(context));
    } while (TakeTag("elif"));
    if (TakeTag("else")) {
      ASSIGN_OR_RETURN(Body body, ParseBlock(context));
      node.branches.push_back({{.literal = Value(true)}, std::move(body)});
    }
    return Close(std::move(node), "endif");
  }

  // transformers uses `generation` to mark the assistant's text for training. Its body renders as
  // usual.
  Parsed ParseGeneration(Context context) {
    If node;
    ASSIGN_OR_RETURN(Body body, ParseBlock(context));
    node.branches.push_back({{.literal = Value(true)}, std::move(body)});
    return Close(std::move(node), "endgeneration");
  }

  absl::StatusOr<std::vector<std::string>> ParseTargets() {
    const bool parenthesised = in_.Take("(");
    std::vector<std::string> targets;
    do {
      ASSIGN_OR_RETURN(targets.emplace_back(), in_.ExpectName());
    } while (in_.Take(","));
    if (parenthesised) RETURN_IF_ERROR(in_.Expect(")"));
    return targets;
  }

  Parsed ParseFor(Context context) {
    For node;
    ASSIGN_OR_RETURN(node.targets, ParseTargets());
    RETURN_IF_ERROR(in_.Expect("in"));
    ASSIGN_OR_RETURN(node.items, expressions_.ParseWithoutConditional());
    if (in_.Take("if")) {
      ASSIGN_OR_RETURN(node.filter, expressions_.Parse());
    }
    ASSIGN_OR_RETURN(node.body, ParseBlock({.in_loop = true, .top_level = false}));
    if (TakeTag("else")) {
      ASSIGN_OR_RETURN(node.otherwise,
                       ParseBlock({.in_loop = context.in_loop, .top_level = false}));
    }
    return Close(std::move(node), "endfor");
  }

  Parsed ParseSet(Context context) {
    Set node;
    ASSIGN_OR_RETURN(node.targets, ParseTargets());
    if (node.targets.size() == 1 && in_.Take(".")) {
      ASSIGN_OR_RETURN(node.attribute, in_.ExpectName());
    }
    if (!in_.Take("=")) {
      ASSIGN_OR_RETURN(node.value, expressions_.ParseBlockFilters(/*starts_with_name=*/false));
      ASSIGN_OR_RETURN(node.body, ParseBlock({.top_level = context.top_level}));
      return Close(std::move(node), "endset");
    }
    ASSIGN_OR_RETURN(node.value, expressions_.ParseTuple());
    RETURN_IF_ERROR(in_.Expect("%}"));
    return node;
  }

  Parsed ParseFilter(Context context) {
    Print node;
    ASSIGN_OR_RETURN(node.value, expressions_.ParseBlockFilters(/*starts_with_name=*/true));
    ASSIGN_OR_RETURN(node.body, ParseBlock({.top_level = context.top_level}));
    return Close(std::move(node), "endfilter");
  }

  Parsed ParseWith(Context context) {
    With node;
    while (!in_.At("%}")) {
      if (!node.variables.empty()) RETURN_IF_ERROR(in_.Expect(","));
      auto& [name, value] = node.variables.emplace_back();
      ASSIGN_OR_RETURN(name, in_.ExpectName());
      RETURN_IF_ERROR(in_.Expect("="));
      ASSIGN_OR_RETURN(value, expressions_.Parse());
    }
    ASSIGN_OR_RETURN(node.body, ParseBlock({.in_loop = context.in_loop, .top_level = false}));
    return Close(std::move(node), "endwith");
  }

  Parsed ParseMacro(Context context) {
    if (!context.top_level) return TemplateError("unsupported `macro` inside a loop or a macro");
    Macro node;
    ASSIGN_OR_RETURN(node.name, in_.ExpectName());
    RETURN_IF_ERROR(in_.Expect("("));
    while (!in_.Take(")")) {
      if (!node.parameters.empty()) RETURN_IF_ERROR(in_.Expect(","));
      ASSIGN_OR_RETURN(node.parameters.emplace_back(), in_.ExpectName());
      ASSIGN_OR_RETURN(node.defaults.emplace_back(),
                       in_.Take("=") ? expressions_.Parse() : Expression());
    }
    ASSIGN_OR_RETURN(node.body, ParseBlock({.top_level = false}));
    return Close(std::move(node), "endmacro");
  }

  Cursor& in_;
  ExpressionParser expressions_;
  int depth_ = 0;
};

}  // namespace

absl::StatusOr<Body> Parse(std::string_view source) {
  ASSIGN_OR_RETURN(Cursor in, Lex(source));
  absl::StatusOr<Body> body = Parser(in).ParseTemplate();
  if (!body.ok()) return WithContext(body.status(), Cat("line ", in.Peek().line));
  return body;
}

}  // namespace reprise::jinja
