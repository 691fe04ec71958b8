#include "engine/backend/cuda/uploader.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "engine/base/arithmetic.h"
#include "engine/base/status.h"

namespace reprise::cuda {
namespace {

constexpr int kMaxLanes = 16;
constexpr int64_t kStagingBytes = 2 << 20;

}  // namespace

absl::StatusOr<Uploader> Uploader::Create(int card, int threads) {
  Uploader uploader;
  uploader.card_ = card;
  uploader.lanes_.resize(std::clamp(threads, 1, kMaxLanes));
  for (Lane& lane : uploader.lanes_) {
    ASSIGN_OR_RETURN(lane.staging, AllocatePinned(kStagingBytes));
    ASSIGN_OR_RETURN(lane.stream, CreateStream());
  }
  return uploader;
}

absl::Status Uploader::Upload(const WeightSource& source, std::byte* device) const {
  const int64_t row_bytes = source.row_bytes();
  const int64_t piece_rows = kStagingBytes / row_bytes;
  if (piece_rows == 0) {
    return InvalidArgument("a weight's row has ", row_bytes, " bytes, and the limit is ",
                           kStagingBytes);
  }
  std::atomic<int64_t> next_row = 0;
  const auto drain = [&](const Lane& lane) -> absl::Status {
    RETURN_IF_ERROR(UseCard(card_));
    for (int64_t row; (row = next_row.fetch_add(piece_rows)) < source.shape.rows;) {
      const int64_t rows = std::min(piece_rows, source.shape.rows - row);
      RETURN_IF_ERROR(source.read(row, rows, lane.staging.get()));
      RETURN_IF_ERROR(CopyAndWait(device + row * row_bytes, lane.staging.get(), rows * row_bytes,
                                  cudaMemcpyHostToDevice, lane.stream.get()));
    }
    return absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> others;
  for (int i = 1; i < std::min(std::ssize(lanes_), CeilDiv(source.shape.rows, piece_rows)); ++i) {
    others.push_back(std::async(std::launch::async, drain, std::cref(lanes_[i])));
  }
  absl::Status status = drain(lanes_[0]);
  for (std::future<absl::Status>& other : others) status.Update(other.get());
  return status;
}

}  // namespace reprise::cuda
