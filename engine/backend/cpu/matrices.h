// Loads weight matrices into the layout of kernels/cpu/panels.h.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/backend/cpu/mapped_buffer.h"
#include "engine/backend/cpu/thread_pool.h"
#include "kernels/cpu/kernels.h"

namespace reprise::cpu {

// The layout in which `kernels` multiply a matrix.
PanelLayout LayoutFor(const Kernels& kernels, Encoding encoding, Shape shape);

// The layout of a matrix that a MatrixLoader returned.
const PanelLayout& LayoutOfLoaded(const Buffer& matrix);

// Reads and packs matrices. Many are smaller than a huge page, so matrices share large slabs of
// huge pages. A slab has a region for each NUMA node, and is freed with the last matrix in it.
class MatrixLoader {
 public:
  // Sets the layout's `nodes` and `node_stride` to suit `pool`.
  absl::StatusOr<std::unique_ptr<Buffer>> Load(const WeightSource& source, PanelLayout layout,
                                               ThreadPool& pool);

 private:
  std::weak_ptr<Buffer> slab_;
  int64_t used_ = 0;  // The bytes of each region that are taken.
};

}  // namespace reprise::cpu
