// Adds the grammar nodes for JSON's syntax (brackets, commas, names and white space), given layouts
// that say what an array or an object may contain.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/constraint/grammar.h"
#include "engine/constraint/schema/json_lexemes.h"

namespace reprise::constraint {

// A JSON value that may be any of these scalars and containers.
struct CompiledValue {
  std::vector<const Lexeme*> scalars;
  std::vector<NodeId> containers;  // Their bodies.
  const Schema* source = nullptr;  // For error messages. Null if any value is allowed.
};

struct ArrayLayout {
  CountRange count;
  std::vector<const CompiledValue*> prefix;
  const CompiledValue* other = nullptr;  // Any number of these come after the prefix.
  // If set, each container among the items must be extendable wherever it could end, because only
  // its closing bracket shows that it is a duplicate.
  bool unique = false;
  // For `contains`: if not null, some item must be this value, which is a subset of `other`. Never
  // combined with `prefix` or `unique`.
  const CompiledValue* contained = nullptr;
};

struct Member {
  const Lexeme* name = nullptr;
  const CompiledValue* value = nullptr;
  std::string key;  // The text that `name` matches.
};

// Members whose names the model makes up. No name is declared, or is in two OtherMembers.
struct OtherMembers {
  std::vector<const Lexeme*> names;
  const CompiledValue* value = nullptr;
};

struct ObjectLayout {
  CountRange count;
  // The required members: `in_order` keep their order among themselves, and `anywhere` need not.
  std::vector<Member> in_order, anywhere;
  std::vector<Member> optional;  // Each at any place, once.
  // Allowed only after the last required member, and each name once. If they could come earlier, a
  // model that is not shown the schema might make up names for ever, or misspell a required name
  // whose turn has not come.
  std::vector<OtherMembers> others;
};

// Each function returns the first of the nodes that it adds.
class JsonNodeBuilder {
 public:
  JsonNodeBuilder(Grammar& grammar, JsonLexemes& lexemes) : grammar_(grammar), lexemes_(lexemes) {}

  NodeId Read(const CompiledValue& value, NodeId next, bool must_be_unique = false);
  // The nodes of a container, from bracket to bracket. `body` is the fork that identifies the
  // container in CompiledValue::containers.
  NodeId Body(const ArrayLayout& array, NodeId body);
  NodeId Body(const ObjectLayout& object, NodeId body);

 private:
  NodeId Read(const std::vector<const Lexeme*>& scalars, NodeId next, bool must_be_unique);
  NodeId Call(std::vector<NodeId> bodies, NodeId next, bool must_be_unique);
  // An item after the prefix: `array.other`, or `array.contained`.
  NodeId OtherItem(const ArrayLayout& array, NodeId next);
  // Continues at `next`, but is a dead end unless `value` has at least `count` distinct values.
  NodeId IfEnoughValues(const CompiledValue& value, int32_t count, NodeId next);
  // The first node of each member, guarded so that the member comes at most once. The members' seen
  // bits are numbered from `seen_bit`.
  std::vector<NodeId> EachOnce(const std::vector<Member>& members, int32_t seen_bit, NodeId next);
  // The colon and the value that follow a member's name.
  NodeId AfterName(const CompiledValue& value, NodeId next);

  NodeId Close(const std::string& bracket, NodeId body);
  // A mark and the space after it.
  NodeId Punctuation(const std::string& mark, NodeId next);
  // A comma and its space, allowed only if a member or an item is left to follow.
  NodeId CommaIfAnyFollows(NodeId next);
  // The space after an item or a member, and then a kCount or a kNextStage.
  NodeId AfterValue(Node::Kind kind, NodeId next);
  NodeId IfCountIn(CountRange counts, NodeId next);
  NodeId AnyOf(std::vector<NodeId> options);
  NodeId ByStage(std::vector<NodeId> options);
  NodeId NeedsValues(int32_t count, std::vector<NodeId> options, NodeId next);

  Grammar& grammar_;
  JsonLexemes& lexemes_;
  std::map<std::vector<NodeId>, NodeId> call_targets_;  // By their bodies.
};

}  // namespace reprise::constraint
