// op::PreviousRow for one column of one sequence's rows, as the CPU and CUDA both compute it.
#pragma once

#include <cstdint>

#include "kernels/delta_net.h"

namespace reprise {

struct PreviousRows {
  static constexpr int kStateRows = 1 + kMaxLoggedRows;

  constexpr void CarryColumn(int first_row, int rows, const StateUse& use, int column) const {
    // Row 0 is the one before the span's run.
    const auto run = [&](int row) -> float {
      if (row > use.replayed)
        return x[(int64_t{first_row} + row - use.replayed - 1) * width + column];
      return use.source == StateUse::kNone ? 0 : State(use.source, row, column);
    };
    for (int r = 0; out != nullptr && r < rows; ++r) {
      out[(int64_t{first_row} + r) * width + column] = run(use.replayed + r);
    }
    if (x == nullptr) return;
    if (use.snapshot != StateUse::kNone) State(use.snapshot, 0, column) = run(use.snapshot_rows);
    // The target may be the source, of which only the first of these rows can come.
    const int applied = use.replayed + rows - use.logged;
    for (int r = 0; r <= use.logged; ++r) State(use.target, r, column) = run(applied + r);
  }

  constexpr float& State(int state, int row, int column) const {
    return states[(int64_t{state} * kStateRows + row) * width + column];
  }

  int width;
  const float* x;  // Either this or `out` may be null.
  float* states;
  float* out;
};

}  // namespace reprise
