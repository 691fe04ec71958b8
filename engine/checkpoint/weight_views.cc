#include "engine/checkpoint/weight_views.h"

#include <memory>
#include <utility>

#include "engine/base/status.h"

namespace reprise {

absl::StatusOr<std::vector<float>> ReadValues(const WeightSource& source) {
  std::vector<std::byte> bytes(source.bytes());
  RETURN_IF_ERROR(source.read(0, source.shape.rows, bytes.data()));
  std::vector<float> values(source.shape.rows * source.shape.width);
  DecodeRows(source.encoding, source.shape.width, bytes.data(), values);
  return values;
}

WeightSource PickedRows(const WeightSource& source, int64_t rows,
                        std::function<int64_t(int64_t)> row_of) {
  WeightSource picked{{rows, source.shape.width}, source.encoding};
  picked.read = [source, row_of = std::move(row_of)](int64_t first_row, int64_t count,
                                                     std::byte* out) {
    // Rows that are consecutive in the source too are read at once.
    for (int64_t done = 0, run = 0; done < count; done += run) {
      const int64_t from = row_of(first_row + done);
      for (run = 1; done + run < count && row_of(first_row + done + run) == from + run;) ++run;
      RETURN_IF_ERROR(source.read(from, run, out + done * source.row_bytes()));
    }
    return absl::OkStatus();
  };
  return picked;
}

WeightSource Stacked(std::vector<WeightSource> matrices) {
  const Shape each = matrices.front().shape;
  WeightSource stack{{std::ssize(matrices) * each.rows, each.width}, matrices.front().encoding};
  stack.read = [all = std::make_shared<const std::vector<WeightSource>>(std::move(matrices)), each,
                row_bytes = stack.row_bytes()](int64_t first_row, int64_t rows, std::byte* out) {
    for (int64_t row = first_row; row < first_row + rows;) {
      const int64_t count = std::min(each.rows - row % each.rows, first_row + rows - row);
      RETURN_IF_ERROR((*all)[row / each.rows].read(row % each.rows, count,
                                                   out + (row - first_row) * row_bytes));
      row += count;
    }
    return absl::OkStatus();
  };
  return stack;
}

WeightSource Converted(const WeightSource& source, Encoding encoding) {
  WeightSource result{source.shape, encoding};
  result.read = [source, encoding, row_bytes = result.row_bytes()](int64_t first_row, int64_t rows,
                                                                   std::byte* out) {
    std::vector<std::byte> stored(source.row_bytes());
    std::vector<float> values(source.shape.width);
    for (int64_t row = 0; row < rows; ++row) {
      RETURN_IF_ERROR(source.read(first_row + row, 1, stored.data()));
      Decode(source.encoding, stored.data(), values);
      Encode(encoding, values, out + row * row_bytes);
    }
    return absl::OkStatus();
  };
  return result;
}

WeightSource DerivedVector(const WeightSource& source, int64_t width,
                           std::function<float(const std::vector<float>&, int64_t)> value_of) {
  const auto read = [source, width, value_of = std::move(value_of)](int64_t /*first_row*/,
                                                                    int64_t rows, std::byte* out) {
    if (rows == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<float> stored, ReadValues(source));
    std::vector<float> values(width);
    for (int64_t i = 0; i < width; ++i) values[i] = value_of(stored, i);
    Encode(Encoding::kF32, values, out);
    return absl::OkStatus();
  };
  return {{1, width}, Encoding::kF32, read};
}

WeightSource ConstantVector(std::vector<float> values) {
  WeightSource vector{{1, std::ssize(values)}, Encoding::kF32};
  vector.read = [values = std::move(values)](int64_t /*first_row*/, int64_t rows, std::byte* out) {
    if (rows > 0) Encode(Encoding::kF32, values, out);
    return absl::OkStatus();
  };
  return vector;
}

}  // namespace reprise
