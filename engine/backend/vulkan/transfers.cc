#include "engine/backend/vulkan/transfers.h"

#include <algorithm>

#include "engine/backend/gpu/parallel_upload.h"

namespace reprise::vulkan {
namespace {

constexpr int64_t kStagingBytes = 4 << 20;

}  // namespace

absl::StatusOr<Transfers> Transfers::Create(Device& device, int threads) {
  Transfers transfers(device);
  transfers.workers_.resize(std::clamp(threads, 1, kMaxUploadThreads));
  for (Worker& worker : transfers.workers_) {
    ASSIGN_OR_RETURN(worker.staging,
                     Allocation::Create(device, Allocation::Location::kHost, kStagingBytes));
    ASSIGN_OR_RETURN(worker.pool, CommandPool::Create(device));
    ASSIGN_OR_RETURN(worker.done, device.MakeFence());
  }
  return transfers;
}

absl::Status Transfers::Copy(Worker& worker, const Range& from, const Range& to) {
  ASSIGN_OR_RETURN(VkCommandBuffer copy, worker.pool.RecordOneShot([&](VkCommandBuffer commands) {
    AddCopy(commands, from, to);
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(device_->Submit({&copy, 1}, worker.done.get()));
  return device_->Wait(worker.done.get(), "copying memory");
}

absl::Status Transfers::Write(const Range& to, std::span<const std::byte> bytes) {
  Worker& worker = workers_.front();
  for (int64_t done = 0; done < to.bytes; done += kStagingBytes) {
    const int64_t count = std::min(kStagingBytes, to.bytes - done);
    std::ranges::copy(bytes.subspan(done, count), worker.staging.mapped());
    RETURN_IF_ERROR(Copy(worker, worker.staging.range().Part(0, count), to.Part(done, count)));
  }
  return absl::OkStatus();
}

absl::Status Transfers::Read(const Range& from, std::span<std::byte> bytes) {
  Worker& worker = workers_.front();
  for (int64_t done = 0; done < from.bytes; done += kStagingBytes) {
    const int64_t count = std::min(kStagingBytes, from.bytes - done);
    RETURN_IF_ERROR(Copy(worker, from.Part(done, count), worker.staging.range()));
    std::copy_n(worker.staging.mapped(), count, &bytes[done]);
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
      Worker& worker = workers_[index];
      worker.stored.resize(rows * source.row_bytes());
      RETURN_IF_ERROR(source.read(slab.first_row + first_row, rows, worker.stored.data()));
      matrix.ReorderIntoPanels(worker.stored.data(), rows, worker.staging.mapped());
      const int64_t bytes = matrix.BytesOf(rows);
      return Copy(worker, worker.staging.range().Part(0, bytes),
                  slab.allocation.range().Part(matrix.BytesOf(first_row), bytes));
    };
    RETURN_IF_ERROR(UploadInParallel(std::ssize(workers_), slab.rows, piece_rows, send));
  }
  return absl::OkStatus();
}

}  // namespace reprise::vulkan
