// A compiled grammar: a graph of nodes, each of which reads input or tests the parser's state, and
// names its successors.
//
// Only containers (JSON's arrays and objects) nest. Each kind of container is a subgraph, called
// its body, that a kCall node enters and a kReturn node leaves. matcher.h has an overview of the
// folder.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/constraint/budget.h"
#include "engine/constraint/count_range.h"
#include "engine/constraint/lexeme.h"

namespace reprise {
namespace constraint {

using NodeId = int32_t;

// How deep an answer's arrays and objects may nest. It bounds a matcher's memory.
inline constexpr int kMaxAnswerDepth = 64;

// Nodes read and write these variables of the innermost open container (see ParsePath), which all
// start at zero or empty:
// - the count: how many items, or members that are not required, have been read;
// - the stage: how many of an object's ordered required members have been read, or whether an array
//   has had the item that `contains` asks for;
// - the seen members: one bit for each declared member that may come at any place;
// - the values that were read with `must_be_unique`.
// Unless its kind says otherwise, a node continues at `next`.
struct Node {
  enum class Kind : uint8_t {
    kFork,          // Goes to any of `options`.
    kRead,          // Reads `lexeme`.
    kToken,         // Reads one of `tokens`.
    kOtherToken,    // Reads a token that is not one of `tokens`.
    kCall,          // Reads a container. `target` is a kFork over bodies, in ascending order.
    kReturn,        // Ends the container whose body is `target`, or outside any, the answer.
    kCount,         // Adds one to the count.
    kCheckCount,    // Passes if the count is in `counts`.
    kNextStage,     // Adds one to the stage.
    kByStage,       // Goes to options[stage].
    kMarkSeen,      // Marks member `number` as seen.
    kIfSeen,        // Passes if member `number` has been seen.
    kIfNotSeen,     // Passes unless member `number` has been seen.
    kIfAnyFollows,  // Passes if the member or item at `target` can still be read.
    // Always passes. It tells ComputeDepths that the container cannot close without `number`
    // distinct values, read from `options`.
    kNeedsValues,
  };

  Kind kind = Kind::kFork;
  NodeId next = 0;
  std::vector<NodeId> options;
  const Lexeme* lexeme = nullptr;
  std::vector<int32_t> tokens;
  NodeId target = 0;
  CountRange counts;
  int32_t number = 0;
  // For an option of a kNeedsValues node: how many distinct values can be read from this node.
  int32_t distinct_values = 1;
  // For kRead and kCall: the value must differ from all that the container has read with this flag.
  bool must_be_unique = false;
  // The fewest further levels of nesting on any route from this node to a kReturn. Above
  // kMaxAnswerDepth if there is no route, and before ComputeDepths has run. The parser enters no
  // node that needs more levels than are left, which keeps an answer out of dead ends.
  uint8_t depth_needed = kMaxAnswerDepth + 1;
};

}  // namespace constraint

// A grammar is built backward, each node after its successor, and is immutable once shared. Code
// that adds conditional nodes must ensure that they never block every route: an answer that has
// begun must always be possible to finish.
class Grammar {
 public:
  using Node = constraint::Node;
  using NodeId = constraint::NodeId;
  using Lexeme = constraint::Lexeme;
  // For each parameter of a tool, the set of constraint::Type (schema/schema.h) that it allows.
  using ParameterTypes = std::map<std::string, uint8_t>;

  // Every grammar has these two nodes: a fork with no options, and the end of the answer.
  static constexpr NodeId kDeadEnd = 0;
  static constexpr NodeId kReturn = 1;

  explicit Grammar(int64_t max_steps = constraint::Budget::kMaxSteps);

  const Node& node(NodeId id) const { return nodes_[id]; }
  NodeId start() const { return start_; }
  // The memory that the grammar owns. Valid after Finish.
  int64_t bytes() const { return bytes_; }

  // The budget for compiling this grammar.
  constraint::Budget& budget() { return budget_; }
  // The grammar owns its lexemes. A null lexeme stands for one that matches nothing.
  const Lexeme* AddLexeme(std::unique_ptr<const Lexeme> lexeme);
  const Lexeme* AddLexeme(Lexeme::Kind kind, const constraint::Automaton& bytes);

  NodeId Add(Node node);
  NodeId AddRead(const Lexeme* lexeme, NodeId next);
  NodeId AddFork(std::vector<NodeId> options = {}) { return Add({.options = std::move(options)}); }
  // For making cycles. A fork may gain options until the next call of ComputeDepths.
  void AddOption(NodeId fork, NodeId option) { nodes_[fork].options.push_back(option); }

  // The paths of the keywords that the schema called `name` has and the grammar does not enforce.
  std::span<const std::string> Unchecked(const std::string& name) const;
  void SetUnchecked(const std::string& name, std::vector<std::string> paths);

  // The types that a parameter allows, if its tool's arguments are XML (schema/xml_compiler.h).
  uint8_t TypesOfParameter(const std::string& tool, const std::string& parameter) const;
  void SetParameterTypes(const std::string& tool, ParameterTypes types);

  // Sets depth_needed in the nodes added since the last call.
  void ComputeDepths();
  // Calls ComputeDepths, frees spare capacity and measures bytes().
  void Finish(NodeId start);

 private:
  int DepthNeeded(const Node& node) const;
  // The fewest levels within which a kNeedsValues node's options have enough distinct values.
  int DepthForValues(const Node& needs) const;

  std::vector<Node> nodes_;
  std::vector<std::unique_ptr<const Lexeme>> lexemes_;
  std::map<std::string, std::vector<std::string>> unchecked_;
  std::map<std::string, ParameterTypes> parameter_types_;  // By tool.
  NodeId start_ = kDeadEnd;
  size_t nodes_with_depth_ = 0;  // ComputeDepths has covered the nodes before this index.
  int64_t bytes_ = 0;
  constraint::Budget budget_;
};

}  // namespace reprise
