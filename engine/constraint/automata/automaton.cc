#include "engine/constraint/automata/automaton.h"

#include <numeric>
#include <tuple>
#include <utility>

#include "engine/base/utf8.h"
#include "engine/constraint/automata/char_set.h"

namespace reprise::constraint {
namespace {

using State = Automaton::State;

// The longest run of symbols from `first` on that all lead to one state, which may be kDead.
Automaton::Edge RunFrom(const Automaton& automaton, State state, int32_t first) {
  const std::span<const Automaton::Edge> rest = automaton.EdgesFrom(state, first);
  if (rest.empty()) return {first, kLastCodePoint};
  if (rest.front().first > first) return {first, rest.front().first - 1};
  return {first, rest.front().last, rest.front().to};
}

// The product automaton, which accepts a text if `keep(a accepts it, b accepts it)`. `keep(false,
// false)` must be false.
Automaton Combine(const Automaton& a, const Automaton& b, Budget& budget,
                  bool (*keep)(bool, bool)) {
  const auto visit = [&](std::pair<State, State> pair, const auto& edge) {
    for (int32_t first = 0, last = 0; first <= kLastCodePoint; first = last + 1) {
      const Automaton::Edge in_a = RunFrom(a, pair.first, first);
      const Automaton::Edge in_b = RunFrom(b, pair.second, first);
      last = std::min(in_a.last, in_b.last);
      const bool a_lives = in_a.to != Automaton::kDead;
      const bool b_lives = in_b.to != Automaton::kDead;
      if ((a_lives && b_lives) || keep(a_lives, b_lives)) edge(first, last, {in_a.to, in_b.to});
      budget.Spend(2);
    }
    return keep(a.accepts(pair.first), b.accepts(pair.second));
  };
  return Automaton::Explore(std::pair(a.start(), b.start()), budget, visit);
}

}  // namespace

bool Automaton::Accepts(std::u32string_view text) const {
  State state = start();
  for (const char32_t symbol : text) state = Next(state, symbol);
  return accepts(state);
}

std::vector<int32_t> Automaton::DistancesTo(absl::FunctionRef<bool(State)> is_goal) const {
  // The states with an edge to s are sources[begin[s]] up to sources[begin[s + 1]].
  std::vector<int32_t> begin(size() + 1);
  for (const Edge& edge : edges_) ++begin[edge.to];
  std::partial_sum(begin.begin(), begin.end(), begin.begin());
  std::vector<State> sources(edges_.size());
  std::vector<int32_t> distances(size(), kUnreachable);
  std::vector<State> queue;
  for (State state = 0; state < size(); ++state) {
    for (const Edge& edge : edges(state)) sources[--begin[edge.to]] = state;
    if (!is_goal(state)) continue;
    distances[state] = 0;
    queue.push_back(state);
  }
  for (size_t done = 0; done < queue.size(); ++done) {
    const State state = queue[done];
    for (int32_t i = begin[state]; i < begin[state + 1]; ++i) {
      if (distances[sources[i]] != kUnreachable) continue;
      distances[sources[i]] = distances[state] + 1;
      queue.push_back(sources[i]);
    }
  }
  return distances;
}

void Automaton::AddEdge(Edge edge) {
  if (edge.first >= kFirstSurrogate && edge.last <= kLastSurrogate) return;
  const bool extends = std::ssize(edges_) > first_edge_.back() && edges_.back().to == edge.to &&
                       edges_.back().last + 1 == edge.first;
  if (!extends) edges_.push_back(edge);
  edges_.back().last = edge.last;
}

void Automaton::AddState(bool accepts) {
  accepts_.push_back(accepts);
  first_edge_.push_back(edges_.size());
}

Automaton Automaton::WithoutDeadEnds() const {
  const std::vector<int32_t> distances = DistancesTo([&](State state) { return accepts(state); });
  Automaton trimmed;
  if (distances[kStart] == kUnreachable) return trimmed;
  std::vector<State> renamed(size(), kDead);
  for (State state = 0, kept = 0; state < size(); ++state) {
    if (distances[state] != kUnreachable) renamed[state] = kept++;
  }
  for (State state = 0; state < size(); ++state) {
    if (renamed[state] == kDead) continue;
    for (const Edge& edge : edges(state)) {
      if (renamed[edge.to] != kDead) trimmed.AddEdge({edge.first, edge.last, renamed[edge.to]});
    }
    trimmed.AddState(accepts(state));
  }
  return trimmed;
}

std::u32string CodePoints(std::string_view text) {
  std::u32string symbols;
  while (!text.empty()) {
    const std::string_view character = FirstCharacter(text);
    symbols.push_back(CodePoint(character));
    text.remove_prefix(character.size());
  }
  return symbols;
}

std::u32string Bytes(std::string_view text) {
  std::u32string symbols;
  for (const unsigned char byte : text) symbols += byte;
  return symbols;
}

Automaton AnyText(Budget& budget) {
  return Automaton::Explore(0, budget, [](int key, const auto& edge) {
    edge(0, kLastCodePoint, key);
    return true;
  });
}

Automaton OneOf(std::vector<std::u32string> texts, Budget& budget) {
  std::ranges::sort(texts);
  // A state is the run of texts that start with the `length` symbols read so far.
  const auto visit = [&](std::tuple<size_t, size_t, size_t> run, const auto& edge) {
    const auto [begin, end, length] = run;
    size_t next = begin;
    while (next < end && texts[next].size() == length) ++next;
    const bool accepts = next > begin;
    while (next < end) {
      const size_t first = next;
      const char32_t symbol = texts[first][length];
      while (next < end && texts[next][length] == symbol) ++next;
      edge(symbol, symbol, {first, next, length + 1});
    }
    budget.Spend(end - begin);
    return accepts;
  };
  return Automaton::Explore(std::tuple(size_t{0}, texts.size(), size_t{0}), budget, visit);
}

Automaton Union(const Automaton& a, const Automaton& b, Budget& budget) {
  return Combine(a, b, budget, [](bool in_a, bool in_b) { return in_a || in_b; });
}

Automaton Intersection(const Automaton& a, const Automaton& b, Budget& budget) {
  return Combine(a, b, budget, [](bool in_a, bool in_b) { return in_a && in_b; });
}

Automaton Difference(const Automaton& a, const Automaton& b, Budget& budget) {
  return Combine(a, b, budget, [](bool in_a, bool in_b) { return in_a && !in_b; });
}

}  // namespace reprise::constraint
