// Reads a WeightSource as decoded FP32 values.
#pragma once

#include <vector>

#include "engine/backend/backend.h"
#include "tests/support/status_matchers.h"

namespace reprise {

inline std::vector<float> ReadRows(const WeightSource& source, int64_t first_row, int64_t rows) {
  std::vector<std::byte> bytes(rows * source.row_bytes());
  EXPECT_OK(source.read(first_row, rows, bytes.data()));
  std::vector<float> values(rows * source.shape.width);
  DecodeRows(source.encoding, source.shape.width, bytes.data(), values);
  return values;
}

inline std::vector<float> AllValues(const WeightSource& source) {
  return ReadRows(source, 0, source.shape.rows);
}

}  // namespace reprise
