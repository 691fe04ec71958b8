// Thompson's construction of an NFA and then the subset construction, with two additions. A
// lookahead is compiled to an automaton that must accept the rest of the text, and an NFA thread
// that passes the lookahead carries that automaton's state along. A lookbehind is compiled to an
// automaton that runs beside all threads, and accepts wherever a match of the lookbehind ends.
#include "engine/constraint/automata/regex.h"

#include <map>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/base/check.h"
#include "engine/base/status.h"
#include "engine/constraint/automata/regex_parser.h"

namespace reprise::constraint {
namespace {

using Kind = Regex::Kind;

struct NfaState {
  // A character, ^ or a lookaround to pass before `next`. If null, the state splits to `next` and
  // `other`.
  const Regex* test = nullptr;
  int32_t next = 0;
  int32_t other = 0;
  bool leads_to_lookbehind = false;
};

// One of the simultaneous runs of the NFA.
struct NfaThread {
  int32_t nfa_state = 0;
  // Sorted pairs of an undecided lookahead's index and its automaton's state.
  std::vector<std::pair<int32_t, Automaton::State>> pending;

  auto operator<=>(const NfaThread&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const NfaThread& thread) {
    return H::combine(std::move(hash), thread.nfa_state, thread.pending);
  }
};

template <typename T>
void SortUnique(std::vector<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

// All that a regular expression can know of the text before the current character.
struct LeftContext {
  bool is_empty = true;
  std::vector<Automaton::State> lookbehinds;  // By their indices in Lookbehinds.

  auto operator<=>(const LeftContext&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const LeftContext& before) {
    return H::combine(std::move(hash), before.is_empty, before.lookbehinds);
  }
};

// The lookbehinds of one pattern. Equal lookbehinds share an automaton.
struct Lookbehinds {
  std::vector<Automaton> automata;
  std::map<const Regex*, int32_t> indices;
  absl::flat_hash_set<const Regex*> containing;  // The lookbehinds, and their ancestors.
};

Regex AnyCharacter() { return {.kind = Kind::kCharacter, .characters = ~CharSet()}; }

Regex AfterAnyText(Regex regex) {
  Regex search = {.parts = {{.kind = Kind::kRepeat, .parts = {AnyCharacter()}}}};
  search.parts.push_back(std::move(regex));
  return search;
}

class Compiler {
 public:
  Compiler(const Lookbehinds& lookbehinds, Budget& budget)
      : lookbehinds_(lookbehinds), budget_(budget) {}

  // The texts that begin with a match, given the left context `before`.
  Automaton Compile(const Regex& regex, const LeftContext& before) {
    const Key start = {before, {{.nfa_state = AddStates(regex, kMatched)}}};
    return Automaton::Explore(start, budget_, [&](const Key& key, const auto& edge) {
      const std::vector<NfaThread> threads = EpsilonClosure(key.second, key.first);
      const std::vector<int32_t> cuts = Cuts(threads, key.first);
      for (size_t i = 0; i + 1 < cuts.size() && budget_.Spend(2 * threads.size()); ++i) {
        Key next = {Advance(key.first, cuts[i]), Advance(threads, cuts[i])};
        if (!next.second.empty()) edge(cuts[i], cuts[i + 1] - 1, Simplified(std::move(next)));
      }
      return std::ranges::any_of(threads, [&](const NfaThread& thread) { return Accepts(thread); });
    });
  }

 private:
  // A state of the DFA. Its threads are stored before their epsilon closure.
  using Key = std::pair<LeftContext, std::vector<NfaThread>>;
  static constexpr int32_t kMatched = 0;  // Any text may follow a match.

  // Adds the states of `regex`, followed by `next`, and returns the first.
  int32_t AddStates(const Regex& regex, int32_t next) {
    if (!budget_.Spend(10)) return next;
    switch (regex.kind) {
      case Kind::kSequence:
        for (auto part = regex.parts.rbegin(); part != regex.parts.rend(); ++part) {
          next = AddStates(*part, next);
        }
        return next;
      case Kind::kChoice: {
        int32_t entry = AddStates(regex.parts[0], next);
        for (size_t i = 1; i < regex.parts.size(); ++i) {
          entry = Add({.next = AddStates(regex.parts[i], next), .other = entry});
        }
        return entry;
      }
      case Kind::kRepeat:
        return AddRepeat(regex.parts[0], regex.times, next);
      default:
        return Add({&regex, next});
    }
  }

  int32_t AddRepeat(const Regex& part, CountRange times, int32_t next) {
    int32_t entry = next;
    if (times.max == CountRange::kUnbounded) {
      entry = Add({.other = next, .leads_to_lookbehind = lookbehinds_.containing.contains(&part)});
      const int32_t body = AddStates(part, entry);
      nfa_[entry].next = body;
    } else {
      for (int32_t i = times.min; i < times.max && !budget_.exhausted(); ++i) {
        entry = Add({.next = AddStates(part, entry), .other = next});
      }
    }
    for (int32_t i = 0; i < times.min && !budget_.exhausted(); ++i) entry = AddStates(part, entry);
    return entry;
  }

  int32_t Add(NfaState nfa_state) {
    nfa_state.leads_to_lookbehind |= lookbehinds_.containing.contains(nfa_state.test) ||
                                     nfa_[nfa_state.next].leads_to_lookbehind ||
                                     nfa_[nfa_state.other].leads_to_lookbehind;
    nfa_.push_back(nfa_state);
    return nfa_.size() - 1;
  }

  // Moves the threads on until each waits for a character.
  std::vector<NfaThread> EpsilonClosure(std::vector<NfaThread> stack, const LeftContext& before) {
    std::vector<NfaThread> waiting;
    absl::flat_hash_set<NfaThread> seen;
    while (!stack.empty()) {
      NfaThread thread = std::move(stack.back());
      stack.pop_back();
      if (!budget_.Spend(8 * (1 + thread.pending.size()))) break;
      if (thread.nfa_state == kMatched && thread.pending.empty()) return {thread};
      if (!seen.insert(thread).second) continue;
      const NfaState nfa_state = nfa_[thread.nfa_state];
      if (nfa_state.test == nullptr) {
        stack.push_back({nfa_state.other, thread.pending});
      } else if (nfa_state.test->kind == Kind::kCharacter) {
        waiting.push_back(std::move(thread));
        continue;
      } else if (nfa_state.test->kind == Kind::kStart) {
        if (!before.is_empty) continue;
      } else if (nfa_state.test->kind >= Kind::kBehind) {
        const int32_t index = lookbehinds_.indices.at(nfa_state.test);
        const bool matches = lookbehinds_.automata[index].accepts(before.lookbehinds[index]);
        if (matches != (nfa_state.test->kind == Kind::kBehind)) continue;
      } else if (!AddPendingLookahead(thread, Lookahead(*nfa_state.test, before))) {
        continue;
      }
      stack.push_back({nfa_state.next, std::move(thread.pending)});
    }
    return waiting;
  }

  // The index in lookaheads_ of the automaton that accepts the texts that pass `test`.
  int32_t Lookahead(const Regex& test, LeftContext before) {
    if (!lookbehinds_.containing.contains(&test)) before.lookbehinds.clear();
    const auto [entry, is_new] = lookahead_indices_.try_emplace({&test, before});
    if (is_new) {
      Automaton ahead = Compiler(lookbehinds_, budget_).Compile(test.parts[0], before);
      if (test.kind == Kind::kNotAhead) ahead = Difference(AnyText(budget_), ahead, budget_);
      entry->second = lookaheads_.size();
      lookaheads_.push_back(std::move(ahead));
    }
    return entry->second;
  }

  bool AddPendingLookahead(NfaThread& thread, int32_t index) const {
    const bool holds = AddPendingLookahead(thread, index, lookaheads_[index].start());
    SortUnique(thread.pending);
    return holds;
  }

  // Returns false if the lookahead has failed, and drops a lookahead that can no longer fail. The
  // caller sorts the thread's lookaheads after adding them all.
  bool AddPendingLookahead(NfaThread& thread, int32_t index, Automaton::State state) const {
    if (state == Automaton::kDead) return false;
    const std::span<const Automaton::Edge> edges = lookaheads_[index].edges(state);
    const bool always_passes = edges.size() == 1 && edges[0].to == state && edges[0].first == 0 &&
                               edges[0].last == kLastCodePoint;
    if (!always_passes) thread.pending.emplace_back(index, state);
    return true;
  }

  // Boundaries that divide the characters into ranges that all the threads treat alike.
  std::vector<int32_t> Cuts(const std::vector<NfaThread>& threads, const LeftContext& before) {
    std::vector<int32_t> cuts;
    const auto add = [&](const auto& ranges) {
      if (!budget_.Spend(4 * ranges.size())) return;
      for (const auto& range : ranges) cuts.insert(cuts.end(), {range.first, range.last + 1});
    };
    for (const NfaThread& thread : threads) {
      add(nfa_[thread.nfa_state].test->characters.ranges());
      for (const auto& [index, state] : thread.pending) add(lookaheads_[index].edges(state));
    }
    for (size_t i = 0; i < before.lookbehinds.size(); ++i) {
      add(lookbehinds_.automata[i].edges(before.lookbehinds[i]));
    }
    SortUnique(cuts);
    return cuts;
  }

  LeftContext Advance(LeftContext before, int32_t character) {
    budget_.Spend(2 * before.lookbehinds.size());
    before.is_empty = false;
    for (size_t i = 0; i < before.lookbehinds.size(); ++i) {
      before.lookbehinds[i] = lookbehinds_.automata[i].Next(before.lookbehinds[i], character);
    }
    return before;
  }

  // Drops the parts of a key that can no longer matter, so that equivalent states merge. Once a
  // match is certain nothing matters, which leaves one state that leads only to itself.
  Key Simplified(Key key) const {
    auto& [before, threads] = key;
    if (threads[0] == NfaThread{.nfa_state = kMatched}) threads.resize(1);
    const auto looks = [&](const NfaThread& one) {
      return nfa_[one.nfa_state].leads_to_lookbehind;
    };
    if (std::ranges::none_of(threads, looks)) before.lookbehinds.clear();
    return key;
  }

  std::vector<NfaThread> Advance(const std::vector<NfaThread>& threads, int32_t character) {
    std::vector<NfaThread> moved;
    for (const NfaThread& thread : threads) {
      const NfaState& nfa_state = nfa_[thread.nfa_state];
      if (!nfa_state.test->characters.Contains(character)) continue;
      budget_.Spend(4 * (1 + thread.pending.size()));
      NfaThread next = {.nfa_state = nfa_state.next};
      const auto holds = [&](const auto& lookahead) {
        const auto [index, state] = lookahead;
        return AddPendingLookahead(next, index, lookaheads_[index].Next(state, character));
      };
      if (!std::ranges::all_of(thread.pending, holds)) continue;
      SortUnique(next.pending);
      moved.push_back(std::move(next));
    }
    SortUnique(moved);
    return moved;
  }

  bool Accepts(const NfaThread& thread) const {
    return thread.nfa_state == kMatched &&
           std::ranges::all_of(thread.pending, [&](const auto& lookahead) {
             return lookaheads_[lookahead.first].accepts(lookahead.second);
           });
  }

  const Lookbehinds& lookbehinds_;
  Budget& budget_;
  const Regex any_character_ = AnyCharacter();
  std::vector<NfaState> nfa_ = {{&any_character_, kMatched}};
  std::vector<Automaton> lookaheads_;
  std::map<std::pair<const Regex*, LeftContext>, int32_t> lookahead_indices_;
};

void AddLookbehinds(const Regex& regex, Lookbehinds& lookbehinds, Budget& budget) {
  for (const Regex& part : regex.parts) {
    AddLookbehinds(part, lookbehinds, budget);
    if (lookbehinds.containing.contains(&part)) lookbehinds.containing.insert(&regex);
  }
  if (regex.kind < Kind::kBehind) return;
  Regex ending = AfterAnyText(regex.parts[0]);
  ending.parts.push_back({.kind = Kind::kNotAhead, .parts = {AnyCharacter()}});
  Automaton texts = Compiler(lookbehinds, budget).Compile(ending, LeftContext());
  std::vector<Automaton>& automata = lookbehinds.automata;
  budget.Spend(automata.size());
  const size_t index = std::ranges::find(automata, texts) - automata.begin();
  if (index == automata.size()) automata.push_back(std::move(texts));
  lookbehinds.indices[&regex] = index;
  lookbehinds.containing.insert(&regex);
}

// The texts that begin with a match.
Automaton Compile(const Regex& regex, Budget& budget) {
  Lookbehinds lookbehinds;
  AddLookbehinds(regex, lookbehinds, budget);
  LeftContext start;
  for (const Automaton& texts : lookbehinds.automata) start.lookbehinds.push_back(texts.start());
  return Compiler(lookbehinds, budget).Compile(regex, start);
}

}  // namespace

absl::StatusOr<Automaton> TextsContaining(std::string_view pattern, Match match, Budget& budget) {
  ASSIGN_OR_RETURN(Regex regex, ParseRegex(pattern, match, budget));
  Automaton texts = Compile(AfterAnyText(std::move(regex)), budget);
  RETURN_IF_ERROR(budget.Check());
  return texts;
}

absl::StatusOr<Automaton> WholeMatches(std::string_view pattern, Budget& budget) {
  Regex whole;
  ASSIGN_OR_RETURN(whole.parts.emplace_back(), ParseRegex(pattern, Match::kSurely, budget));
  whole.parts.push_back({.kind = Kind::kNotAhead, .parts = {AnyCharacter()}});
  Automaton texts = Compile(whole, budget);
  RETURN_IF_ERROR(budget.Check());
  return texts;
}

Automaton TextsMatching(std::string_view pattern, Budget& budget) {
  absl::StatusOr<Automaton> texts = WholeMatches(pattern, budget);
  REPRISE_CHECK(texts.ok() || budget.exhausted());
  return texts.ok() ? *std::move(texts) : Automaton();
}

}  // namespace reprise::constraint
