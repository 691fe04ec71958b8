// Turns JSON Schemas into parts of a grammar.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/constraint/grammar.h"
#include "engine/constraint/schema/json_lexemes.h"
#include "engine/constraint/schema/json_node_builder.h"
#include "engine/constraint/schema/logic_expander.h"
#include "engine/constraint/schema/schema_reader.h"

namespace reprise::constraint {

class JsonCompiler {
 public:
  explicit JsonCompiler(Grammar& grammar);

  // Settles the grammar. Refuses a schema that no value meets.
  absl::StatusOr<const Value*> Compile(std::string_view text, bool object_only);
  // The same for a schema that is read already, and that outlives the compiler.
  absl::StatusOr<const Value*> Compile(const Schema* root, bool object_only);
  NodeId Read(const Value& value, NodeId next) { return syntax_.Read(value, next); }
  const Lexeme* space() { return lexemes_.Space(); }

 private:
  using Container = std::pair<Type, Schemas>;

  // The bodies of its containers are left in `unbuilt_`, so a schema may hold itself.
  absl::StatusOr<const Value*> ValueOf(const Schemas& schemas);
  NodeId BodyOf(const Container& container);
  absl::Status Build(const Container& container, NodeId body);

  absl::StatusOr<ArrayLayout> LayOutArray(const Schemas& schemas);
  absl::Status MakeUnique(ArrayLayout& layout, const Schema& unique);
  // Once their bodies are built and settled, refuses items that could run into a dead end.
  absl::Status CheckUniqueContainers();
  absl::StatusOr<ObjectLayout> LayOutObject(const Schemas& schemas);
  absl::Status AddOtherMembers(const Schemas& schemas, const std::vector<std::string>& declared,
                               const std::vector<Shape>& names, ObjectLayout& layout);

  bool IsPossible(const Value& value) const;
  // The innermost value that `value` needs and that is not possible.
  const Value* Culprit(const Value* value, int depth) const;

  Grammar& grammar_;
  Budget& budget_;
  SchemaStore store_;
  ShapeFinder shapes_;
  JsonLexemes lexemes_;
  JsonSyntax syntax_;
  const Schema any_object_ = {.steps = "#", .scalars = {.types = kObjectType}};

  std::map<Schemas, Value> values_;
  std::map<Container, NodeId> bodies_;
  std::deque<std::pair<Container, NodeId>> unbuilt_;
  std::multimap<NodeId, const Value*> needed_;  // By a body: the values that it must hold.
  std::set<NodeId> endless_;                    // Bodies that can always go on.
  std::vector<std::pair<const Value*, const Schema*>> unique_items_;  // With what asks for it.
};

}  // namespace reprise::constraint
