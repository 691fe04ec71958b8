// The nodes of JSON's values, arrays and objects, once it is known what goes in them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/constraint/grammar.h"
#include "engine/constraint/schema/json_lexemes.h"

namespace reprise::constraint {

// It may be any of these.
struct Value {
  std::vector<const Lexeme*> scalars;
  std::vector<NodeId> containers;  // Their bodies.
  const Schema* source = nullptr;  // For messages. Null if it may be anything.
};

struct ArrayLayout {
  Counts count;
  std::vector<const Value*> prefix;
  const Value* other = nullptr;  // Any number of these come after the prefix.
  // Then each container among the items must be able to go on wherever it could end, since only
  // its closing bracket shows that it is a repeat.
  bool unique = false;
  // If not null, some item is this, which is narrower than `other`. Not with a prefix or `unique`.
  const Value* contained = nullptr;
};

struct Member {
  const Lexeme* name = nullptr;
  const Value* value = nullptr;
};

// Members whose names the model makes up. No name is in two of these, or is declared.
struct OtherMembers {
  std::vector<const Lexeme*> names;
  const Value* value = nullptr;
};

struct ObjectLayout {
  Counts count;
  // The required members: those that keep this order among themselves, and those that have none.
  std::vector<Member> in_order, anywhere;
  std::vector<Member> optional;  // Each at any place, once.
  // Each name once, after the last required member. Before it, a model that is not shown the schema
  // might make up names for ever, or misspell a required name whose turn has not come.
  std::vector<OtherMembers> others;
};

// Each function returns the first of the nodes that it adds.
class JsonSyntax {
 public:
  JsonSyntax(Grammar& grammar, JsonLexemes& lexemes) : grammar_(grammar), lexemes_(lexemes) {}

  NodeId Read(const Value& value, NodeId next, bool must_be_new = false);
  // `body` is the node that values know the container by.
  NodeId Body(const ArrayLayout& array, NodeId body);
  NodeId Body(const ObjectLayout& object, NodeId body);

 private:
  NodeId Read(const std::vector<const Lexeme*>& scalars, NodeId next, bool must_be_new);
  NodeId Call(std::vector<NodeId> bodies, NodeId next, bool must_be_new);
  // What an array reads where it may have an item of `array.other`.
  NodeId OtherItem(const ArrayLayout& array, NodeId next);
  // Passes on to `next` if `value` can be so many different things.
  NodeId IfVaried(const Value& value, int32_t count, NodeId next);
  // The first node of each. Their claims are numbered from `claim` on.
  std::vector<NodeId> EachOnce(const std::vector<Member>& members, int32_t claim, NodeId next);
  // What follows a member's name.
  NodeId AfterName(const Value& value, NodeId next);

  NodeId Close(const std::string& bracket, NodeId body);
  // A mark and the space after it.
  NodeId Punctuation(const std::string& mark, NodeId next);
  // The same for a comma that is allowed only if a member or an item is left to follow it.
  NodeId CommaIfAnyFollows(NodeId next);
  // The space after an item or a member, and then a kCount or a kNextStage.
  NodeId AfterValue(Node::Kind kind, NodeId next);
  NodeId IfCountIn(Counts counts, NodeId next);
  NodeId AnyOf(std::vector<NodeId> options);
  NodeId ByStage(std::vector<NodeId> options);
  NodeId Needs(int32_t count, std::vector<NodeId> options, NodeId next);

  Grammar& grammar_;
  JsonLexemes& lexemes_;
  std::map<std::vector<NodeId>, NodeId> call_targets_;  // By their bodies.
};

}  // namespace reprise::constraint
