#include "engine/constraint/grammar.h"

#include <algorithm>
#include <array>
#include <utility>

namespace reprise {

Grammar::Grammar(int64_t max_steps) : budget_(max_steps) {
  AddFork();                           // kDeadEnd
  Add({.kind = Node::Kind::kReturn});  // kReturn
}

const Grammar::Lexeme* Grammar::AddLexeme(std::unique_ptr<const Lexeme> lexeme) {
  if (lexeme == nullptr) return nullptr;
  return lexemes_.emplace_back(std::move(lexeme)).get();
}

const Grammar::Lexeme* Grammar::AddLexeme(Lexeme::Kind kind, const constraint::Automaton& bytes) {
  if (bytes.empty()) return nullptr;
  return AddLexeme(std::make_unique<constraint::ByteLexeme>(kind, bytes));
}

Grammar::NodeId Grammar::Add(Node node) {
  budget_.Spend(sizeof(Node) + node.options.size() * sizeof(NodeId));
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

Grammar::NodeId Grammar::AddRead(const Lexeme* lexeme, NodeId next) {
  if (lexeme == nullptr) return kDeadEnd;
  return Add({.kind = Node::Kind::kRead, .next = next, .lexeme = lexeme});
}

std::span<const std::string> Grammar::Unchecked(const std::string& name) const {
  const auto found = unchecked_.find(name);
  return found == unchecked_.end() ? std::span<const std::string>() : found->second;
}

void Grammar::SetUnchecked(const std::string& name, std::vector<std::string> paths) {
  for (const std::string& path : paths) bytes_ += sizeof(std::string) + path.size();
  if (!paths.empty()) unchecked_[name] = std::move(paths);
}

uint8_t Grammar::TypesOfParameter(const std::string& tool, const std::string& parameter) const {
  const auto types = parameter_types_.find(tool);
  if (types == parameter_types_.end()) return 0;
  const auto found = types->second.find(parameter);
  return found == types->second.end() ? 0 : found->second;
}

void Grammar::SetParameterTypes(const std::string& tool, ParameterTypes types) {
  constexpr int64_t kBytesPerEntry = 96;  // A node of the map, with its allocation.
  for (const auto& entry : types) bytes_ += kBytesPerEntry + entry.first.size();
  parameter_types_[tool] = std::move(types);
}

void Grammar::ComputeDepths() {
  // Iterates to a fixed point. Most nodes lead to earlier ones, so it takes about one pass for each
  // level of nesting.
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t id = nodes_with_depth_; id < nodes_.size(); ++id) {
      const int depth = DepthNeeded(nodes_[id]);
      if (depth >= nodes_[id].depth_needed) continue;
      nodes_[id].depth_needed = depth;
      changed = true;
    }
  }
  nodes_with_depth_ = nodes_.size();
}

void Grammar::Finish(NodeId start) {
  constexpr int64_t kBytesPerAllocation = 16;  // What malloc adds.
  constexpr int64_t kAllocationsPerLexeme = 8;
  const auto bytes_of = [](const auto& items) -> int64_t {
    return items.empty() ? 0 : items.capacity() * sizeof(items[0]) + kBytesPerAllocation;
  };
  start_ = start;
  ComputeDepths();
  nodes_.shrink_to_fit();
  bytes_ += sizeof(*this) + bytes_of(nodes_) + bytes_of(lexemes_);
  for (const Node& node : nodes_) bytes_ += bytes_of(node.options) + bytes_of(node.tokens);
  for (const auto& lexeme : lexemes_) {
    bytes_ += lexeme->bytes() + kAllocationsPerLexeme * kBytesPerAllocation;
  }
}

int Grammar::DepthNeeded(const Node& node) const {
  switch (node.kind) {
    case Node::Kind::kReturn:
      return 0;
    case Node::Kind::kCall:
      return std::max<int>(1 + nodes_[node.target].depth_needed, nodes_[node.next].depth_needed);
    case Node::Kind::kNeedsValues:
      return std::max<int>(DepthForValues(node), nodes_[node.next].depth_needed);
    case Node::Kind::kFork:
    case Node::Kind::kByStage: {
      uint8_t least = node.depth_needed;
      for (const NodeId option : node.options) least = std::min(least, nodes_[option].depth_needed);
      return least;
    }
    default:
      return nodes_[node.next].depth_needed;
  }
}

int Grammar::DepthForValues(const Node& needs) const {
  std::array<int64_t, constraint::kMaxAnswerDepth + 2> values_by_depth = {};
  for (const NodeId option : needs.options) {
    values_by_depth[nodes_[option].depth_needed] += nodes_[option].distinct_values;
  }
  int depth = 0;
  for (int64_t missing = needs.number; depth <= constraint::kMaxAnswerDepth; ++depth) {
    missing -= values_by_depth[depth];
    if (missing <= 0) break;
  }
  return depth;
}

}  // namespace reprise
