// Thompson's construction and then the subset construction, with two additions. A lookahead is
// compiled to an automaton that must accept the rest of the text, and a thread that passes one
// carries that automaton's state along. A lookbehind is compiled to an automaton that runs beside
// all threads, and accepts wherever a match of the lookbehind ends.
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

// A state of the nondeterministic automaton.
struct Place {
  const Regex* test = nullptr;  // A character, ^ or a lookaround. With none, it goes both ways.
  int32_t next = 0;
  int32_t other = 0;
  bool leads_to_lookbehind = false;
};

struct Thread {
  int32_t place = 0;
  // The lookaheads that are undecided, ascending: the index of an automaton, and its state.
  std::vector<std::pair<int32_t, Automaton::State>> promises;

  auto operator<=>(const Thread&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Thread& thread) {
    return H::combine(std::move(hash), thread.place, thread.promises);
  }
};

template <typename T>
void SortUnique(std::vector<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

// What a regular expression can know of the text before a place.
struct Before {
  bool is_empty = true;
  std::vector<Automaton::State> lookbehinds;  // By their indices in Lookbehinds.

  auto operator<=>(const Before&) const = default;
  template <typename H>
  friend H AbslHashValue(H hash, const Before& before) {
    return H::combine(std::move(hash), before.is_empty, before.lookbehinds);
  }
};

// Those of one pattern. Equal ones share an automaton.
struct Lookbehinds {
  std::vector<Automaton> automata;
  std::map<const Regex*, int32_t> indices;
  absl::flat_hash_set<const Regex*> holders;  // The lookbehinds, and the parts that hold one.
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

  // The texts that begin with a match, when they come after `before`.
  Automaton Compile(const Regex& regex, const Before& before) {
    const Key start = {before, {{.place = AddPlaces(regex, kMatched)}}};
    return Automaton::Explore(start, budget_, [&](const Key& key, const auto& edge) {
      const std::vector<Thread> threads = Close(key.second, key.first);
      const std::vector<int32_t> cuts = Cuts(threads, key.first);
      for (size_t i = 0; i + 1 < cuts.size() && budget_.Spend(2 * threads.size()); ++i) {
        Key next = {Advance(key.first, cuts[i]), Advance(threads, cuts[i])};
        if (!next.second.empty()) edge(cuts[i], cuts[i + 1] - 1, Simplified(std::move(next)));
      }
      return std::ranges::any_of(threads, [&](const Thread& thread) { return Accepts(thread); });
    });
  }

 private:
  using Key = std::pair<Before, std::vector<Thread>>;  // The threads are not yet closed.
  static constexpr int32_t kMatched = 0;               // Any text may follow a match.

  // Returns where to enter `regex`, so as to come out at `next`.
  int32_t AddPlaces(const Regex& regex, int32_t next) {
    if (!budget_.Spend(10)) return next;
    switch (regex.kind) {
      case Kind::kSequence:
        for (auto part = regex.parts.rbegin(); part != regex.parts.rend(); ++part) {
          next = AddPlaces(*part, next);
        }
        return next;
      case Kind::kChoice: {
        int32_t entry = AddPlaces(regex.parts[0], next);
        for (size_t i = 1; i < regex.parts.size(); ++i) {
          entry = Add({.next = AddPlaces(regex.parts[i], next), .other = entry});
        }
        return entry;
      }
      case Kind::kRepeat:
        return AddRepeat(regex.parts[0], regex.times, next);
      default:
        return Add({&regex, next});
    }
  }

  int32_t AddRepeat(const Regex& part, Counts times, int32_t next) {
    int32_t entry = next;
    if (times.max == Counts::kUnbounded) {
      entry = Add({.other = next, .leads_to_lookbehind = lookbehinds_.holders.contains(&part)});
      const int32_t body = AddPlaces(part, entry);
      places_[entry].next = body;
    } else {
      for (int32_t i = times.min; i < times.max && !budget_.exhausted(); ++i) {
        entry = Add({.next = AddPlaces(part, entry), .other = next});
      }
    }
    for (int32_t i = 0; i < times.min && !budget_.exhausted(); ++i) entry = AddPlaces(part, entry);
    return entry;
  }

  int32_t Add(Place place) {
    place.leads_to_lookbehind |= lookbehinds_.holders.contains(place.test) ||
                                 places_[place.next].leads_to_lookbehind ||
                                 places_[place.other].leads_to_lookbehind;
    places_.push_back(place);
    return places_.size() - 1;
  }

  // Moves the threads on until each waits for a character.
  std::vector<Thread> Close(std::vector<Thread> stack, const Before& before) {
    std::vector<Thread> waiting;
    absl::flat_hash_set<Thread> seen;
    while (!stack.empty()) {
      Thread thread = std::move(stack.back());
      stack.pop_back();
      if (!budget_.Spend(8 * (1 + thread.promises.size()))) break;
      if (thread.place == kMatched && thread.promises.empty()) return {thread};
      if (!seen.insert(thread).second) continue;
      const Place place = places_[thread.place];
      if (place.test == nullptr) {
        stack.push_back({place.other, thread.promises});
      } else if (place.test->kind == Kind::kCharacter) {
        waiting.push_back(std::move(thread));
        continue;
      } else if (place.test->kind == Kind::kStart) {
        if (!before.is_empty) continue;
      } else if (place.test->kind >= Kind::kBehind) {
        const int32_t index = lookbehinds_.indices.at(place.test);
        const bool matches = lookbehinds_.automata[index].accepts(before.lookbehinds[index]);
        if (matches != (place.test->kind == Kind::kBehind)) continue;
      } else if (!Promise(thread, Lookahead(*place.test, before))) {
        continue;
      }
      stack.push_back({place.next, std::move(thread.promises)});
    }
    return waiting;
  }

  // Returns the index of the automaton that accepts what may follow.
  int32_t Lookahead(const Regex& test, Before before) {
    if (!lookbehinds_.holders.contains(&test)) before.lookbehinds.clear();
    const auto [entry, is_new] = lookahead_indices_.try_emplace({&test, before});
    if (is_new) {
      Automaton ahead = Compiler(lookbehinds_, budget_).Compile(test.parts[0], before);
      if (test.kind == Kind::kNotAhead) ahead = Difference(AnyText(budget_), ahead, budget_);
      entry->second = lookaheads_.size();
      lookaheads_.push_back(std::move(ahead));
    }
    return entry->second;
  }

  bool Promise(Thread& thread, int32_t index) const {
    const bool holds = Promise(thread, index, lookaheads_[index].start());
    SortUnique(thread.promises);
    return holds;
  }

  // Returns false if the promise is broken, and forgets one that no text can break. The caller
  // sorts the promises, once it has added them all.
  bool Promise(Thread& thread, int32_t index, Automaton::State state) const {
    if (state == Automaton::kDead) return false;
    const std::span<const Automaton::Edge> edges = lookaheads_[index].edges(state);
    const bool is_kept = edges.size() == 1 && edges[0].to == state && edges[0].first == 0 &&
                         edges[0].last == kLastCodePoint;
    if (!is_kept) thread.promises.emplace_back(index, state);
    return true;
  }

  // The threads treat alike all characters from one cut up to the next.
  std::vector<int32_t> Cuts(const std::vector<Thread>& threads, const Before& before) {
    std::vector<int32_t> cuts;
    const auto add = [&](const auto& ranges) {
      if (!budget_.Spend(4 * ranges.size())) return;
      for (const auto& range : ranges) cuts.insert(cuts.end(), {range.first, range.last + 1});
    };
    for (const Thread& thread : threads) {
      add(places_[thread.place].test->characters.ranges());
      for (const auto& [index, state] : thread.promises) add(lookaheads_[index].edges(state));
    }
    for (size_t i = 0; i < before.lookbehinds.size(); ++i) {
      add(lookbehinds_.automata[i].edges(before.lookbehinds[i]));
    }
    SortUnique(cuts);
    return cuts;
  }

  Before Advance(Before before, int32_t character) {
    budget_.Spend(2 * before.lookbehinds.size());
    before.is_empty = false;
    for (size_t i = 0; i < before.lookbehinds.size(); ++i) {
      before.lookbehinds[i] = lookbehinds_.automata[i].Next(before.lookbehinds[i], character);
    }
    return before;
  }

  // Forgets what can no longer matter. Once the match is certain, that is everything, so there is
  // one state for it, which leads only to itself.
  Key Simplified(Key key) const {
    auto& [before, threads] = key;
    if (threads[0] == Thread{.place = kMatched}) threads.resize(1);
    const auto looks = [&](const Thread& one) { return places_[one.place].leads_to_lookbehind; };
    if (std::ranges::none_of(threads, looks)) before.lookbehinds.clear();
    return key;
  }

  std::vector<Thread> Advance(const std::vector<Thread>& threads, int32_t character) {
    std::vector<Thread> moved;
    for (const Thread& thread : threads) {
      const Place& place = places_[thread.place];
      if (!place.test->characters.Contains(character)) continue;
      budget_.Spend(4 * (1 + thread.promises.size()));
      Thread next = {.place = place.next};
      const auto holds = [&](const auto& promise) {
        const auto [index, state] = promise;
        return Promise(next, index, lookaheads_[index].Next(state, character));
      };
      if (!std::ranges::all_of(thread.promises, holds)) continue;
      SortUnique(next.promises);
      moved.push_back(std::move(next));
    }
    SortUnique(moved);
    return moved;
  }

  bool Accepts(const Thread& thread) const {
    return thread.place == kMatched &&
           std::ranges::all_of(thread.promises, [&](const auto& promise) {
             return lookaheads_[promise.first].accepts(promise.second);
           });
  }

  const Lookbehinds& lookbehinds_;
  Budget& budget_;
  const Regex any_character_ = AnyCharacter();
  std::vector<Place> places_ = {{&any_character_, kMatched}};
  std::vector<Automaton> lookaheads_;
  std::map<std::pair<const Regex*, Before>, int32_t> lookahead_indices_;
};

void AddLookbehinds(const Regex& regex, Lookbehinds& lookbehinds, Budget& budget) {
  for (const Regex& part : regex.parts) {
    AddLookbehinds(part, lookbehinds, budget);
    if (lookbehinds.holders.contains(&part)) lookbehinds.holders.insert(&regex);
  }
  if (regex.kind < Kind::kBehind) return;
  Regex ending = AfterAnyText(regex.parts[0]);
  ending.parts.push_back({.kind = Kind::kNotAhead, .parts = {AnyCharacter()}});
  Automaton texts = Compiler(lookbehinds, budget).Compile(ending, Before());
  std::vector<Automaton>& automata = lookbehinds.automata;
  budget.Spend(automata.size());
  const size_t index = std::ranges::find(automata, texts) - automata.begin();
  if (index == automata.size()) automata.push_back(std::move(texts));
  lookbehinds.indices[&regex] = index;
  lookbehinds.holders.insert(&regex);
}

// The texts that begin with a match.
Automaton Compile(const Regex& regex, Budget& budget) {
  Lookbehinds lookbehinds;
  AddLookbehinds(regex, lookbehinds, budget);
  Before start;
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

Automaton TextsMatching(std::string_view pattern, Budget& budget) {
  const absl::StatusOr<Regex> regex = ParseRegex(Cat("(", pattern, ")$"), Match::kSurely, budget);
  REPRISE_CHECK(regex.ok() || budget.exhausted());
  return regex.ok() ? Compile(*regex, budget) : Automaton();
}

}  // namespace reprise::constraint
