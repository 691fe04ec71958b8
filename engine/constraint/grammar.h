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
#include "engine/constraint/counts.h"
#include "engine/constraint/lexeme.h"

namespace reprise {
namespace constraint {

using NodeId = int32_t;

// How deep an answer's arrays and objects may nest. It bounds a matcher's memory.
inline constexpr int kMaxAnswerDepth = 64;

struct Node {
  enum class Kind : uint8_t {
    kFork,        // Goes to any of `options`.
    kRead,        // Reads `lexeme`.
    kToken,       // Reads one of `tokens`.
    kOtherToken,  // Reads a token that is not one of `tokens`.
    kCall,        // Reads the container that starts at `body`.
    kReturn,      // Ends a container, or the answer.
    kCount,       // Adds one to the container's count.
    kCheckCount,  // Passes if that count is in `counts`.
    kClaim,       // Passes once in a container for each `bit`.
  };

  Kind kind = Kind::kFork;
  NodeId next = 0;
  std::vector<NodeId> options;
  const Lexeme* lexeme = nullptr;
  std::vector<int32_t> tokens;
  NodeId body = 0;
  Counts counts;
  uint8_t bit = 0;
  // How many more levels of nesting the shallowest way from here to a kReturn takes. It is over
  // kMaxAnswerDepth if there is no way, and until the node is settled.
  uint8_t depth_needed = kMaxAnswerDepth + 1;
};

}  // namespace constraint

// It is built from the end backward, and is immutable once it is shared. Whoever adds kCheckCount
// and kClaim nodes sees to it that they never block every way on.
class Grammar {
 public:
  using Node = constraint::Node;
  using NodeId = constraint::NodeId;
  using Lexeme = constraint::Lexeme;

  static constexpr NodeId kNowhere = 0;
  static constexpr NodeId kReturn = 1;

  Grammar();

  const Node& node(NodeId id) const { return nodes_[id]; }
  NodeId start() const { return start_; }
  int64_t bytes() const { return bytes_; }

  constraint::Budget& budget() { return budget_; }
  // A null lexeme stands for one that matches nothing.
  const Lexeme* Keep(std::unique_ptr<const Lexeme> lexeme);
  const Lexeme* Keep(Lexeme::Kind kind, constraint::Automaton bytes);

  NodeId Add(Node node);
  NodeId Read(const Lexeme* lexeme, NodeId next);
  NodeId Fork(std::vector<NodeId> options = {}) { return Add({.options = std::move(options)}); }
  // For cycles: a fork may gain options until it is settled.
  void AddOption(NodeId fork, NodeId option) { nodes_[fork].options.push_back(option); }
  void set_start(NodeId start) { start_ = start; }

  // The paths of the keywords that the schema called `name` has and the grammar does not enforce.
  std::span<const std::string> Unchecked(const std::string& name) const;
  void SetUnchecked(const std::string& name, std::vector<std::string> paths);

  // Works out depth_needed for the nodes added since the last call.
  void Settle();

 private:
  int DepthNeeded(const Node& node) const;

  std::vector<Node> nodes_;
  std::vector<std::unique_ptr<const Lexeme>> lexemes_;
  std::map<std::string, std::vector<std::string>> unchecked_;
  NodeId start_ = kNowhere;
  size_t settled_ = 0;
  int64_t bytes_ = 0;
  constraint::Budget budget_;
};

}  // namespace reprise
