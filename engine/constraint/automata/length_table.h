// Tells whether an automaton can still accept a text of an allowed length, for minLength and
// maxLength. Counting in the automaton itself would multiply its states by that length.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/constraint/automata/automaton.h"
#include "engine/constraint/count_range.h"

namespace reprise::constraint {

class LengthTable {
 public:
  LengthTable(const Automaton& texts, CountRange allowed, Budget& budget);

  // Whether a text that is in `state` after `length` symbols can be completed.
  bool CanFinish(Automaton::State state, int32_t length) const {
    size_t missing = std::max(allowed_.min - length, 0);
    const int64_t least = int64_t{length} + missing;
    if (missing >= rows_.size()) missing = cycle_ + (missing - cycle_) % (rows_.size() - cycle_);
    const int32_t more = rows_[missing][state];
    return more != Automaton::kUnreachable && least + more <= allowed_.max;
  }

  // The greatest distance, in symbols, from any state to an accepting one.
  int32_t max_distance_to_accept() const { return max_distance_to_accept_; }
  int64_t bytes() const { return rows_.size() * rows_[0].size() * sizeof(int32_t); }

 private:
  CountRange allowed_;
  // rows_[k][state] is the length of the shortest completion that has at least k symbols, minus k.
  // Each row is a function of the one before, so the rows become periodic: after the last one
  // stored, they repeat from row `cycle_`.
  std::vector<std::vector<int32_t>> rows_;
  size_t cycle_ = 0;
  int32_t max_distance_to_accept_ = 0;
};

}  // namespace reprise::constraint
