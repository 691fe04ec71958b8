// Whether an automaton can still accept a text of an allowed length. Counting in the automaton
// itself would multiply its states by that length.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/constraint/automata/automaton.h"
#include "engine/constraint/count_range.h"

namespace reprise::constraint {

class LengthTable {
 public:
  LengthTable(const Automaton& texts, Counts allowed, Budget& budget);

  // Whether a text that is in `state` after `length` symbols can be completed.
  bool CanFinish(Automaton::State state, int32_t length) const {
    size_t missing = std::max(allowed_.min - length, 0);
    const int64_t least = int64_t{length} + missing;
    if (missing >= rows_.size()) missing = cycle_ + (missing - cycle_) % (rows_.size() - cycle_);
    const int32_t more = rows_[missing][state];
    return more != Automaton::kUnreachable && least + more <= allowed_.max;
  }

  // From any state, so many symbols are enough to reach one that accepts.
  int32_t longest_way_out() const { return longest_way_out_; }
  int64_t bytes() const { return rows_.size() * rows_[0].size() * sizeof(int32_t); }

 private:
  Counts allowed_;
  // rows_[k][state]: by how much the shortest completion of at least k symbols is longer than k.
  // Each row follows from the one before, so once one comes again they repeat from `cycle_` on.
  std::vector<std::vector<int32_t>> rows_;
  size_t cycle_ = 0;
  int32_t longest_way_out_ = 0;
};

}  // namespace reprise::constraint
