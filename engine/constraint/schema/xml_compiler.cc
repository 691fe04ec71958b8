#include "engine/constraint/schema/xml_compiler.h"

#include <algorithm>

#include "engine/base/status.h"
#include "engine/constraint/automata/regex.h"

namespace reprise::constraint {
namespace {

using Kind = Node::Kind;

// A pattern that is found in every text that would not be read back as one whole string.
std::string NotAString(uint8_t types) {
  std::string pattern = "(^|\n)</parameter>";
  for (const XmlConstant& constant : kXmlConstants) {
    if (types & constant.type) pattern += Cat("|^(", constant.json, "|", constant.python, ")$");
  }
  if (types & kIntegerType) {
    const char* rest = types & kFractionType ? R"((\.[0-9]+)?([eE][+-]?[0-9]+)?)" : "";
    pattern += Cat("|^-?(0|[1-9][0-9]*)", rest, "$");
  }
  if (types & kArrayType) pattern += R"(|^\[)";
  if (types & kObjectType) pattern += R"(|^\{)";
  return pattern;
}

// The declared members, the required ones first.
std::vector<Member> MembersOf(const ObjectLayout& object) {
  std::vector<Member> members;
  for (const auto* some : {&object.in_order, &object.anywhere, &object.optional}) {
    members.insert(members.end(), some->begin(), some->end());
  }
  return members;
}

}  // namespace

absl::StatusOr<const CompiledValue*> XmlCompiler::Compile(const CompiledValue& object,
                                                          const std::string& tool) {
  // Whoever reads the call does not know which alternative it meets, so the types are those of all.
  Grammar::ParameterTypes types;
  for (const NodeId body : object.containers) {
    for (const Member& member : MembersOf(*json_.LayoutOfObject(body))) {
      types[member.key] |= TypesOf(*member.value);
    }
  }
  CompiledValue& result = results_.emplace_back();
  for (const NodeId body : object.containers) {
    result.containers.push_back(Body(*json_.LayoutOfObject(body), types));
  }
  RETURN_IF_ERROR(grammar_.budget().Check());
  grammar_.SetParameterTypes(tool, std::move(types));
  grammar_.ComputeDepths();
  if (json_.IsPossible(result)) return &result;
  return InvalidArgument("#: no object meets this schema in this model's XML calls, which have ",
                         "only declared properties, with no line break in their names");
}

uint8_t XmlCompiler::TypesOf(const CompiledValue& value) const {
  JsonLexemes& lexemes = json_.lexemes();
  grammar_.budget().Spend(10 * (value.scalars.size() + value.containers.size()));
  uint8_t types = 0;
  for (const Lexeme* scalar : value.scalars) {
    Type type = lexemes.RulesOfString(scalar) != nullptr ? kStringType : kNumberTypes;
    if (lexemes.HasOnlyIntegers(scalar)) type = kIntegerType;
    for (const XmlConstant& constant : kXmlConstants) {
      if (scalar == lexemes.Word(constant.json)) type = constant.type;
    }
    types |= type;
  }
  for (const NodeId body : value.containers) {
    types |= json_.LayoutOfObject(body) != nullptr ? kObjectType : kArrayType;
  }
  return types;
}

// Each member has a seen bit, and the count counts the members that are not required.
NodeId XmlCompiler::Body(const ObjectLayout& object, const Grammar::ParameterTypes& types) {
  const int32_t required = object.in_order.size() + object.anywhere.size();
  if (object.count.empty() || required > object.count.max) return Grammar::kDeadEnd;
  const int32_t extra_needed = std::max(object.count.min - required, 0);
  const NodeId body = grammar_.AddFork();
  const NodeId loop = grammar_.AddFork();
  const NodeId counted = grammar_.Add({.kind = Kind::kCount, .next = loop});
  NodeId close = Tag(kFunctionClose, grammar_.Add({.kind = Kind::kReturn, .target = body}));
  close = grammar_.Add({.kind = Kind::kCheckCount, .next = close, .counts = {.min = extra_needed}});

  std::vector<NodeId> required_members, extra_members;
  int32_t seen_bit = 0;
  for (const Member& member : MembersOf(object)) {
    const bool is_required = seen_bit < required;
    NodeId first = Grammar::kDeadEnd;
    if (member.name != nullptr && member.key.find('\n') == std::string::npos) {
      first = AfterName(*member.value, types.at(member.key), is_required ? loop : counted);
      first = grammar_.Add({.kind = Kind::kMarkSeen, .next = first, .number = seen_bit});
      first = Tag(Cat(kParameterOpen, member.key, ">"), first);
      first = grammar_.Add({.kind = Kind::kIfNotSeen, .next = first, .number = seen_bit});
    }
    if (is_required) {
      close = grammar_.Add({.kind = Kind::kIfSeen, .next = close, .number = seen_bit});
    } else {
      const CountRange room = {.max = object.count.max - required - 1};
      first = grammar_.Add({.kind = Kind::kCheckCount, .next = first, .counts = room});
    }
    (is_required ? required_members : extra_members).push_back(first);
    grammar_.AddOption(loop, first);
    ++seen_bit;
  }
  grammar_.AddOption(loop, close);
  const auto needs = [&](int32_t count, const std::vector<NodeId>& members, NodeId next) {
    return grammar_.Add(
        {.kind = Kind::kNeedsValues, .next = next, .options = members, .number = count});
  };
  grammar_.AddOption(body,
                     needs(required, required_members, needs(extra_needed, extra_members, loop)));
  return body;
}

NodeId XmlCompiler::AfterName(const CompiledValue& value, uint8_t types, NodeId next) {
  if (grammar_.budget().exhausted()) return Grammar::kDeadEnd;
  JsonLexemes& lexemes = json_.lexemes();
  CompiledValue written = {.containers = value.containers};
  bool may_be_empty = false;
  for (const Lexeme* scalar : value.scalars) {
    if (lexemes.RulesOfString(scalar) != nullptr) {
      scalar = Unquoted(scalar, types);
      may_be_empty |= scalar != nullptr && scalar->MayEnd({});
    }
    written.scalars.push_back(scalar);
    for (const XmlConstant& constant : kXmlConstants) {
      if (scalar != lexemes.Word(constant.json)) continue;
      written.scalars.push_back(lexemes.Word(constant.python));
    }
  }
  const NodeId close = Tag(kParameterClose, next);
  const NodeId with_value = Tag("\n", json_.Read(written, close));
  // An empty string needs no line of its own.
  return may_be_empty ? grammar_.AddFork({with_value, close}) : with_value;
}

const Lexeme* XmlCompiler::Unquoted(const Lexeme* string, uint8_t types) {
  const auto [entry, is_new] = unquoted_.try_emplace({string, types});
  if (!is_new) return entry->second;
  Budget& budget = grammar_.budget();
  const absl::StatusOr<Automaton> excluded =
      TextsContaining(NotAString(types), Match::kSurely, budget);
  if (!excluded.ok()) return nullptr;  // The budget has run out.
  JsonLexemes& lexemes = json_.lexemes();
  return entry->second = lexemes.UnquotedStrings(*lexemes.RulesOfString(string),
                                                 Difference(AnyText(budget), *excluded, budget));
}

NodeId XmlCompiler::Tag(std::string_view text, NodeId next) {
  const auto [entry, is_new] = tags_.try_emplace(std::string(text));
  if (is_new) {
    entry->second =
        grammar_.AddLexeme(Lexeme::Kind::kText, OneOf({Bytes(text)}, grammar_.budget()));
  }
  return grammar_.AddRead(entry->second, next);
}

}  // namespace reprise::constraint
