// The rows of a stored tensor, as bytes whose meaning is the caller's to know.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/checkpoint/stored_tensors.h"

namespace reprise {

// Several threads may call it at once.
using StoredRows =
    std::function<absl::StatusOr<std::vector<uint8_t>>(int64_t first_row, int64_t rows)>;

StoredRows RowsOf(const StoredTensor& tensor, int64_t row_bytes);

// Values of a tensor of scales, in F32, BF16 or F16. One that is not finite is an error.
absl::StatusOr<std::vector<float>> ReadScales(const std::string& name, const StoredTensor& tensor,
                                              int64_t first, int64_t count);

}  // namespace reprise
