// Divides the upload of a weight among threads, each with its own staging buffer.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/status.h"

namespace reprise {

inline constexpr int kMaxUploadThreads = 16;

// Cuts `rows` into pieces of up to `piece_rows`, and calls `send` for each on up to `workers`
// threads. Concurrent calls get different `worker` indices.
absl::Status UploadInParallel(
    int workers, int64_t rows, int64_t piece_rows,
    const std::function<absl::Status(int worker, int64_t first_row, int64_t rows)>& send);

}  // namespace reprise
