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
  // One upload thread's buffers. While one thread copies to the device, the others read the file.
  struct Worker {
    absl::Status Send(const WeightSource& source, int64_t first_row, int rows,
                      std::byte* device) const;

    PinnedMemory staging;
    DeviceMemory unpacked;  // Quantised rows before they are packed.
    Stream stream;
  };

  int card_ = 0;
  std::vector<Worker> workers_;
};

}  // namespace reprise::cuda
