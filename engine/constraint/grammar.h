// A compiled grammar: a graph of nodes, each of which reads something and says what comes next.
// Only JSON's arrays and objects nest, and each is a graph of its own that others call.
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

// Each open container has a count, a stage, and contents: the claims made in it, and the values
// that were read in it as `must_be_new`. All start at zero or empty.
struct Node {
  enum class Kind : uint8_t {
    kFork,          // Goes to any of `options`.
    kRead,          // Reads `lexeme`.
    kToken,         // Reads one of `tokens`.
    kOtherToken,    // Reads a token that is not one of `tokens`.
    kCall,          // Reads a container. `target` is a fork whose options are bodies, ascending.
    kReturn,        // Ends the container whose body is `target`, or the answer.
    kCount,         // Adds one to the count.
    kCheckCount,    // Passes if the count is in `counts`.
    kNextStage,     // Adds one to the stage.
    kByStage,       // Goes to options[stage].
    kClaim,         // Claims `number`.
    kIfClaimed,     // Passes if `number` has been claimed.
    kIfUnclaimed,   // Passes unless `number` has been claimed.
    kIfAnyFollows,  // Passes if the member or item at `target` can still be read.
    kNeeds,         // Passes. It makes depth_needed count on `number` values from `options`.
  };

  Kind kind = Kind::kFork;
  NodeId next = 0;
  std::vector<NodeId> options;
  const Lexeme* lexeme = nullptr;
  std::vector<int32_t> tokens;
  NodeId target = 0;
  Counts counts;
  int32_t number = 0;
  // As an option of a kNeeds: how many different values can be read from here.
  int32_t supply = 1;
  // For kRead and kCall: the value must differ from those that the container has read as new.
  bool must_be_new = false;
  // How many more levels of nesting the shallowest way from here to a kReturn takes. It is over
  // kMaxAnswerDepth if there is no way, and until the node is settled.
  uint8_t depth_needed = kMaxAnswerDepth + 1;
};

}  // namespace constraint

// It is built from the end backward, and is immutable once it is shared. Whoever adds nodes that
// pass only sometimes sees to it that they never block every way on.
class Grammar {
 public:
  using Node = constraint::Node;
  using NodeId = constraint::NodeId;
  using Lexeme = constraint::Lexeme;

  static constexpr NodeId kNowhere = 0;
  static constexpr NodeId kReturn = 1;

  explicit Grammar(int64_t max_steps = constraint::Budget::kSteps);

  const Node& node(NodeId id) const { return nodes_[id]; }
  NodeId start() const { return start_; }
  // All that it holds, once it is finished.
  int64_t bytes() const { return bytes_; }

  constraint::Budget& budget() { return budget_; }
  // A null lexeme stands for one that matches nothing.
  const Lexeme* Keep(std::unique_ptr<const Lexeme> lexeme);
  const Lexeme* Keep(Lexeme::Kind kind, const constraint::Automaton& bytes);

  NodeId Add(Node node);
  NodeId Read(const Lexeme* lexeme, NodeId next);
  NodeId Fork(std::vector<NodeId> options = {}) { return Add({.options = std::move(options)}); }
  // For cycles: a fork may gain options until it is settled.
  void AddOption(NodeId fork, NodeId option) { nodes_[fork].options.push_back(option); }

  // The paths of the keywords that the schema called `name` has and the grammar does not enforce.
  std::span<const std::string> Unchecked(const std::string& name) const;
  void SetUnchecked(const std::string& name, std::vector<std::string> paths);

  // Works out depth_needed for the nodes added since the last call.
  void Settle();
  // Settles the last nodes, and gives back spare memory.
  void Finish(NodeId start);

 private:
  int DepthNeeded(const Node& node) const;
  int DepthToSupply(const Node& needs) const;

  std::vector<Node> nodes_;
  std::vector<std::unique_ptr<const Lexeme>> lexemes_;
  std::map<std::string, std::vector<std::string>> unchecked_;
  NodeId start_ = kNowhere;
  size_t settled_ = 0;
  int64_t bytes_ = 0;
  constraint::Budget budget_;
};

}  // namespace reprise
