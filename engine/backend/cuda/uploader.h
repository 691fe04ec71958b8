// Streams weights to the device through a few small pinned buffers.
#pragma once

#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/cuda/runtime.h"

namespace reprise::cuda {

class Uploader {
 public:
  static absl::StatusOr<Uploader> Create(int card, int threads);

  // Returns once all of `source` is at `device`, row after row as it is stored.
  absl::Status Upload(const WeightSource& source, std::byte* device) const;

 private:
  // What one thread reads into and copies from. While it copies, the others read.
  struct Lane {
    PinnedMemory staging;
    Stream stream;
  };

  int card_ = 0;
  std::vector<Lane> lanes_;
};

}  // namespace reprise::cuda
