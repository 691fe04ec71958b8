#include "engine/constraint/grammar.h"

#include <algorithm>
#include <utility>

namespace reprise {

Grammar::Grammar() {
  Fork();
  Add({.kind = Node::Kind::kReturn});
}

const Grammar::Lexeme* Grammar::Keep(std::unique_ptr<const Lexeme> lexeme) {
  if (lexeme == nullptr) return nullptr;
  bytes_ += lexeme->bytes();
  return lexemes_.emplace_back(std::move(lexeme)).get();
}

const Grammar::Lexeme* Grammar::Keep(Lexeme::Kind kind, constraint::Automaton bytes) {
  if (bytes.empty()) return nullptr;
  return Keep(std::make_unique<constraint::ByteLexeme>(kind, std::move(bytes)));
}

Grammar::NodeId Grammar::Add(Node node) {
  const int64_t bytes = sizeof(Node) + node.options.size() * sizeof(NodeId);
  bytes_ += bytes;
  budget_.Spend(bytes);
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

Grammar::NodeId Grammar::Read(const Lexeme* lexeme, NodeId next) {
  if (lexeme == nullptr) return kNowhere;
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

void Grammar::Settle() {
  // Most nodes lead to earlier ones, so this takes about a pass for each level of nesting.
  for (bool changed = true; changed;) {
    changed = false;
    for (size_t id = settled_; id < nodes_.size(); ++id) {
      const int depth = DepthNeeded(nodes_[id]);
      if (depth >= nodes_[id].depth_needed) continue;
      nodes_[id].depth_needed = depth;
      changed = true;
    }
  }
  settled_ = nodes_.size();
}

int Grammar::DepthNeeded(const Node& node) const {
  switch (node.kind) {
    case Node::Kind::kReturn:
      return 0;
    case Node::Kind::kCall:
      return std::max<int>(1 + nodes_[node.body].depth_needed, nodes_[node.next].depth_needed);
    case Node::Kind::kFork: {
      uint8_t least = node.depth_needed;
      for (const NodeId option : node.options) least = std::min(least, nodes_[option].depth_needed);
      return least;
    }
    default:
      return nodes_[node.next].depth_needed;
  }
}

}  // namespace reprise
