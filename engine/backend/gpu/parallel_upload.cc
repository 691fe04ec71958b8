#include "engine/backend/gpu/parallel_upload.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "engine/base/status.h"
#include "kernels/arithmetic.h"

namespace reprise {

absl::Status UploadInParallel(
    int workers, int64_t rows, int64_t piece_rows,
    const std::function<absl::Status(int worker, int64_t first_row, int64_t rows)>& send) {
  std::atomic<int64_t> next_row = 0;
  const auto drain = [&](int worker) -> absl::Status {
    for (int64_t row; (row = next_row.fetch_add(piece_rows)) < rows;) {
      RETURN_IF_ERROR(send(worker, row, std::min(piece_rows, rows - row)));
    }
    return absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> others;
  for (int worker = 1; worker < std::min<int64_t>(workers, CeilDiv(rows, piece_rows)); ++worker) {
    others.push_back(std::async(std::launch::async, drain, worker));
  }
  absl::Status status = drain(0);
  for (std::future<absl::Status>& other : others) status.Update(other.get());
  return status;
}

}  // namespace reprise
