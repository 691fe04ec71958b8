// Shares the upload of a weight among threads, each with a staging buffer of its own.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/status.h"

namespace reprise {

inline constexpr int kMaxLanes = 16;

// Calls `send` for each piece of up to `piece_rows` of `rows`, on up to `lanes` threads. No two
// calls at once have the same lane.
absl::Status SendInLanes(
    int lanes, int64_t rows, int64_t piece_rows,
    const std::function<absl::Status(int lane, int64_t first_row, int64_t rows)>& send);

}  // namespace reprise
