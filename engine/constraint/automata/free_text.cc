#include "engine/constraint/automata/free_text.h"

#include <map>

#include "engine/constraint/automata/char_set.h"

namespace reprise::constraint {
namespace {

constexpr int32_t kLastByte = 255;

Automaton HoldingNoneOf(const Automaton& marks, Budget& budget) {
  // The states of `marks` after each suffix of the text that is the start of a mark.
  using Begun = std::vector<Automaton::State>;
  return Automaton::Explore(Begun(), budget, [&](Begun begun, const auto& edge) {
    begun.push_back(marks.start());
    std::map<int32_t, Begun> moves;
    for (const Automaton::State state : begun) {
      if (marks.accepts(state)) return false;
      for (const Automaton::Edge& step : marks.edges(state)) moves[step.first].push_back(step.to);
    }
    budget.Spend(4 * begun.size());
    int32_t next = 0;
    for (const auto& [byte, states] : moves) {
      if (byte > next) edge(next, byte - 1, {});
      edge(byte, byte, states);
      next = byte + 1;
    }
    if (next <= kLastByte) edge(next, kLastByte, {});
    return true;
  });
}

}  // namespace

Automaton FreeText(std::span<const std::string> without, Budget& budget) {
  std::vector<std::u32string> marks;
  for (const std::string& mark : without) marks.push_back(Bytes(mark));
  return HoldingNoneOf(OneOf(std::move(marks), budget), budget);
}

Automaton TextsStartingWith(std::span<const std::string> starts, bool after_white_space,
                            Budget& budget) {
  constexpr Automaton::State kHasStarted = -2;
  std::vector<std::u32string> texts;
  for (const std::string& start : starts) texts.push_back(CodePoints(start));
  const Automaton trie = OneOf(std::move(texts), budget);
  return Automaton::Explore(trie.start(), budget, [&](Automaton::State state, const auto& edge) {
    if (state == kHasStarted) {
      edge(0, kLastCodePoint, kHasStarted);
      return true;
    }
    std::vector<Automaton::Edge> steps(trie.edges(state).begin(), trie.edges(state).end());
    if (after_white_space && state == Automaton::kStart) {
      steps.insert(steps.end(), {{'\t', '\r', state}, {' ', ' ', state}});
      std::ranges::sort(steps, {}, &Automaton::Edge::first);
    }
    for (const auto& [first, last, to] : steps) {
      edge(first, last, trie.accepts(to) ? kHasStarted : to);
    }
    return false;
  });
}

}  // namespace reprise::constraint
