// How a checkpoint hands a weight to a back end, without either knowing the other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "engine/graph/slot.h"
#include "kernels/encodings/encoding.h"

namespace reprise {

// A weight that comes from a file or a generator. It is read a few rows at a time, so it is never
// whole in host memory.
struct WeightSource {
  Shape shape;
  Encoding encoding = Encoding::kF32;
  // Writes `rows` rows, without padding, to `out`. Several threads may call it at once.
  std::function<absl::Status(int64_t first_row, int64_t rows, std::byte* out)> read;
  // Null unless the columns are stored in another order, as GPTQ's activation order needs. It is
  // then a vector whose value i is the model's column that `read` gives as column i. A stack of
  // experts has such a run of values for each expert. Back ends ignore it: the graph has a Permute.
  std::shared_ptr<const WeightSource> column_order;

  int64_t row_bytes() const { return EncodedBytes(encoding, shape.width); }
  int64_t bytes() const { return shape.rows * row_bytes(); }
};

}  // namespace reprise
