// Deterministic finite automata, over code points or over bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "engine/constraint/budget.h"

namespace reprise::constraint {

// A DFA with no dead ends: every state can reach an accepting state, so any prefix that has not
// been rejected can be completed. Surrogate code points are not symbols, even inside an edge's
// range.
class Automaton {
 public:
  using State = int32_t;
  static constexpr State kStart = 0;
  static constexpr State kDead = -1;
  static constexpr int32_t kUnreachable = std::numeric_limits<int32_t>::max();

  // A transition on the symbols from `first` to `last`, inclusive.
  struct Edge {
    int32_t first = 0;
    int32_t last = 0;
    State to = kDead;

    bool operator==(const Edge&) const = default;
  };

  // Accepts nothing, and has no states.
  Automaton() = default;

  // The automaton whose states are the keys that can be reached from `start`. `visit(key, edge)`
  // calls `edge(first, last, next_key)` in ascending order, and returns whether `key` accepts.
  template <typename Key, typename Visit>
  static Automaton Explore(const Key& start, Budget& budget, const Visit& visit);

  // Compares structure. Unequal automata may still accept the same texts.
  bool operator==(const Automaton&) const = default;

  bool empty() const { return accepts_.empty(); }
  int32_t size() const { return accepts_.size(); }
  int64_t bytes() const { return edges_.size() * sizeof(Edge) + size() * sizeof(int32_t); }
  State start() const { return empty() ? kDead : kStart; }

  bool accepts(State state) const { return state != kDead && accepts_[state]; }
  // In ascending order of their symbols.
  std::span<const Edge> edges(State state) const {
    if (state == kDead) return {};
    return {edges_.data() + first_edge_[state], edges_.data() + first_edge_[state + 1]};
  }
  // The state's edges, without those that end below `symbol`.
  std::span<const Edge> EdgesFrom(State state, int32_t symbol) const {
    const std::span<const Edge> all = edges(state);
    return {std::ranges::lower_bound(all, symbol, {}, &Edge::last), all.end()};
  }
  State Next(State state, int32_t symbol) const {
    const std::span<const Edge> rest = EdgesFrom(state, symbol);
    return !rest.empty() && rest.front().first <= symbol ? rest.front().to : kDead;
  }
  bool Accepts(std::u32string_view text) const;

  // For each state, the fewest symbols that lead to one that `is_goal`, or kUnreachable.
  std::vector<int32_t> DistancesTo(absl::FunctionRef<bool(State)> is_goal) const;

 private:
  // A state's edges are added first, and then the state.
  void AddEdge(Edge edge);
  void AddState(bool accepts);
  Automaton WithoutDeadEnds() const;

  std::vector<Edge> edges_;
  std::vector<int32_t> first_edge_ = {0};  // [size + 1]
  std::vector<bool> accepts_;
};

// Convert a text to symbols. CodePoints requires valid UTF-8.
std::u32string CodePoints(std::string_view text);
std::u32string Bytes(std::string_view text);

Automaton AnyText(Budget& budget);
Automaton OneOf(std::vector<std::u32string> texts, Budget& budget);
Automaton Union(const Automaton& a, const Automaton& b, Budget& budget);
Automaton Intersection(const Automaton& a, const Automaton& b, Budget& budget);
Automaton Difference(const Automaton& a, const Automaton& b, Budget& budget);

template <typename Key, typename Visit>
Automaton Automaton::Explore(const Key& start, Budget& budget, const Visit& visit) {
  constexpr int kStepsPerState = 20;
  constexpr int kStepsPerEdge = 5;
  Automaton automaton;
  std::vector<Key> keys = {start};
  absl::flat_hash_map<Key, State> states = {{start, kStart}};
  const auto edge = [&](int32_t first, int32_t last, const Key& key) {
    const auto [entry, is_new] = states.try_emplace(key, keys.size());
    if (is_new) keys.push_back(key);
    budget.Spend(is_new ? kStepsPerState : kStepsPerEdge);
    automaton.AddEdge({first, last, entry->second});
  };
  while (automaton.size() < std::ssize(keys)) {
    const Key key = std::move(keys[automaton.size()]);
    automaton.AddState(visit(key, edge));
    if (budget.exhausted()) return {};
  }
  return automaton.WithoutDeadEnds();
}

}  // namespace reprise::constraint
