// Streams weights to the device through a few small pinned buffers.
#pragma once

#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/cuda/runtime.h"

namespace reprise::cuda {

class Uploader {
 public:
  static absl::StatusOr<Uploader> Create(int card, int threads);

  // The room that `source` needs on the device.
  static int64_t DeviceBytes(const WeightSource& source);

  // Returns once all of `source` is at `device`. Floats stay as they are stored, so that our
  // kernels and cuBLASLt can share one copy. The device packs quantised rows into panels.
  absl::Status Upload(const WeightSource& source, std::byte* device) const;

 private:
  // What one thread reads into and copies from. While it copies, the others read.
  struct Lane {
    absl::Status Send(const WeightSource& source, int64_t first_row, int rows,
                      std::byte* device) const;

    PinnedMemory staging;
    DeviceMemory unpacked;
    Stream stream;
  };

  int card_ = 0;
  std::vector<Lane> lanes_;
};

}  // namespace reprise::cuda
