// Weights that are made from other weights as they are read.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/weight_source.h"

namespace reprise {

// Reads and decodes a whole weight, which should be small. Columns come in the model's order.
absl::StatusOr<std::vector<float>> ReadValues(const WeightSource& source);

// A matrix of `rows` rows, whose row i is row `row_of(i)` of `source`. In a stack of experts,
// each row must stay with its expert, because the column order is kept.
WeightSource PickedRows(const WeightSource& source, int64_t rows,
                        std::function<int64_t(int64_t)> row_of);

// Matrices of one shape and encoding, one below the other. If any has a column order, the result
// is a stack of experts, with an order for each.
WeightSource Stacked(std::vector<WeightSource> matrices);

// A matrix of `shape`: these matrices of its width one below the other, and then zeros. All are
// floats, and so is `encoding`.
WeightSource Concatenated(std::vector<WeightSource> matrices, Shape shape, Encoding encoding);

// The matrix in another encoding, whose block must divide its width. It is converted row by row.
// The result has the model's order of columns, so `source` must not be a stack with several orders.
WeightSource Converted(const WeightSource& source, Encoding encoding);

// An FP32 vector of `width` values, whose value i is `value_of(ReadValues(source), i)`.
WeightSource DerivedVector(const WeightSource& source, int64_t width,
                           std::function<float(const std::vector<float>&, int64_t)> value_of);

// An FP32 vector of these values.
WeightSource ConstantVector(std::vector<float> values);

// The column order that leaves every column of so many matrices in its place.
WeightSource UnchangedOrder(int64_t width, int64_t matrices = 1);

}  // namespace reprise
