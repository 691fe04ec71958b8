#include "engine/backend/cuda/uploader.h"

#include <algorithm>

#include "engine/backend/gpu/parallel_upload.h"
#include "engine/base/status.h"
#include "kernels/cuda/kernels.h"

namespace reprise::cuda {
namespace {

constexpr int64_t kStagingBytes = 2 << 20;

}  // namespace

absl::StatusOr<Uploader> Uploader::Create(int card, int threads) {
  Uploader uploader;
  uploader.card_ = card;
  uploader.workers_.resize(std::clamp(threads, 1, kMaxUploadThreads));
  for (Worker& worker : uploader.workers_) {
    ASSIGN_OR_RETURN(worker.staging, AllocatePinned(kStagingBytes));
    ASSIGN_OR_RETURN(worker.unpacked, AllocateDevice(kStagingBytes));
    ASSIGN_OR_RETURN(worker.stream, CreateStream());
  }
  return uploader;
}

int64_t Uploader::DeviceBytes(const WeightSource& source) {
  if (!IsQuantized(source.encoding)) return source.bytes();
  return PackedBytes(source.encoding, source.shape.rows, source.shape.width);
}

absl::Status Uploader::Worker::Send(const WeightSource& source, int64_t first_row, int rows,
                                    std::byte* device) const {
  RETURN_IF_ERROR(source.read(first_row, rows, staging.get()));
  const int64_t bytes = rows * source.row_bytes();
  if (!IsQuantized(source.encoding)) {
    return CopyAndWait(device + first_row * source.row_bytes(), staging.get(), bytes,
                       cudaMemcpyHostToDevice, stream.get());
  }
  RETURN_IF_ERROR(
      CopyAndWait(unpacked.get(), staging.get(), bytes, cudaMemcpyHostToDevice, stream.get()));
  const auto depth = static_cast<int>(source.shape.width);
  const PackArgs args = {source.encoding, rows, depth, unpacked.get(),
                         device + PackedBytes(source.encoding, first_row, depth)};
  RETURN_IF_ERROR(Check(Pack({.stream = stream.get()}, args), "starting to pack a weight"));
  return Check(cudaStreamSynchronize(stream.get()), "packing a weight");
}

absl::Status Uploader::Upload(const WeightSource& source, std::byte* device) const {
  const int64_t row_bytes = source.row_bytes();
  const int64_t least_rows = IsQuantized(source.encoding) ? kPanelRows : 1;
  const int64_t piece_rows = kStagingBytes / (least_rows * row_bytes) * least_rows;
  if (piece_rows == 0) {
    return InvalidArgument("a weight's row has ", row_bytes, " bytes, and the limit is ",
                           kStagingBytes / least_rows);
  }
  return UploadInParallel(std::ssize(workers_), source.shape.rows, piece_rows,
                          [&](int worker, int64_t first_row, int64_t rows) {
                            RETURN_IF_ERROR(UseCard(card_));
                            return workers_[worker].Send(source, first_row, rows, device);
                          });
}

}  // namespace reprise::cuda
