#include "engine/backend/vulkan/transfers.h"

#include <algorithm>

#include "engine/backend/gpu/lanes.h"

namespace reprise::vulkan {
namespace {

constexpr int64_t kStagingBytes = 4 << 20;

}  // namespace

absl::StatusOr<Transfers> Transfers::Create(Device& device, int threads) {
  Transfers transfers(device);
  transfers.lanes_.resize(std::clamp(threads, 1, kMaxLanes));
  for (Lane& lane : transfers.lanes_) {
    ASSIGN_OR_RETURN(lane.staging,
                     Allocation::Create(device, Allocation::Place::kHost, kStagingBytes));
    ASSIGN_OR_RETURN(lane.pool, CommandPool::Create(device));
    ASSIGN_OR_RETURN(lane.done, device.MakeFence());
  }
  return transfers;
}

absl::Status Transfers::Copy(Lane& lane, const Range& from, const Range& to) {
  ASSIGN_OR_RETURN(VkCommandBuffer copy, lane.pool.RecordAnew([&](VkCommandBuffer commands) {
    AddCopy(commands, from, to);
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(device_->Submit({&copy, 1}, lane.done.get()));
  return device_->Wait(lane.done.get(), "copying memory");
}

absl::Status Transfers::Write(const Range& to, std::span<const std::byte> bytes) {
  Lane& lane = lanes_.front();
  for (int64_t done = 0; done < to.bytes; done += kStagingBytes) {
    const int64_t count = std::min(kStagingBytes, to.bytes - done);
    std::ranges::copy(bytes.subspan(done, count), lane.staging.mapped());
    RETURN_IF_ERROR(Copy(lane, lane.staging.range().Part(0, count), to.Part(done, count)));
  }
  return absl::OkStatus();
}

absl::Status Transfers::Read(const Range& from, std::span<std::byte> bytes) {
  Lane& lane = lanes_.front();
  for (int64_t done = 0; done < from.bytes; done += kStagingBytes) {
    const int64_t count = std::min(kStagingBytes, from.bytes - done);
    RETURN_IF_ERROR(Copy(lane, from.Part(done, count), lane.staging.range()));
    std::copy_n(lane.staging.mapped(), count, &bytes[done]);
  }
  return absl::OkStatus();
}

absl::Status Transfers::Upload(const WeightSource& source, const Matrix& matrix) {
  const int64_t piece_rows = kStagingBytes / matrix.BytesOf(kPanelRows) * kPanelRows;
  if (piece_rows == 0) {
    return InvalidArgument("a weight's row has ", source.row_bytes(), " bytes, and the limit is ",
                           kStagingBytes / kPanelRows);
  }
  for (const Matrix::Slab& slab : matrix.slabs()) {
    const auto send = [&](int index, int64_t first_row, int64_t rows) -> absl::Status {
      Lane& lane = lanes_[index];
      lane.stored.resize(rows * source.row_bytes());
      RETURN_IF_ERROR(source.read(slab.first_row + first_row, rows, lane.stored.data()));
      matrix.Arrange(lane.stored.data(), rows, lane.staging.mapped());
      const int64_t bytes = matrix.BytesOf(rows);
      return Copy(lane, lane.staging.range().Part(0, bytes),
                  slab.allocation.range().Part(matrix.BytesOf(first_row), bytes));
    };
    RETURN_IF_ERROR(SendInLanes(std::ssize(lanes_), slab.rows, piece_rows, send));
  }
  return absl::OkStatus();
}

}  // namespace reprise::vulkan
