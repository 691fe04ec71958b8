#include "engine/checkpoint/weight_views.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "engine/base/check.h"
#include "engine/base/status.h"

namespace reprise {
namespace {

// Puts each row's values back in the model's order of columns.
absl::Status UndoColumnOrder(const WeightSource& source, std::span<float> values) {
  if (source.column_order == nullptr) return absl::OkStatus();
  const int64_t width = source.shape.width;
  REPRISE_CHECK(source.column_order->shape.width == width);
  std::vector<float> order(width);
  RETURN_IF_ERROR(source.column_order->read(0, 1, reinterpret_cast<std::byte*>(order.data())));
  for (; !values.empty(); values = values.subspan(width)) {
    const std::vector<float> stored(values.begin(), values.begin() + width);
    for (int64_t i = 0; i < width; ++i) values[static_cast<size_t>(order[i])] = stored[i];
  }
  return absl::OkStatus();
}

// The matrices' column orders, one after the other. Null if none has one.
std::shared_ptr<const WeightSource> JoinedOrders(const std::vector<WeightSource>& matrices) {
  std::vector<std::shared_ptr<const WeightSource>> orders;
  orders.reserve(matrices.size());
  for (const WeightSource& matrix : matrices) orders.push_back(matrix.column_order);
  if (std::ranges::count(orders, nullptr) == std::ssize(orders)) return nullptr;
  const int64_t width = matrices.front().shape.width;
  const auto read = [orders, width](int64_t /*first_row*/, int64_t rows, std::byte* out) {
    if (rows == 0) return absl::OkStatus();
    for (const std::shared_ptr<const WeightSource>& own : orders) {
      const WeightSource order = own != nullptr ? *own : UnchangedOrder(width);
      RETURN_IF_ERROR(order.read(0, 1, out));
      out += order.bytes();
    }
    return absl::OkStatus();
  };
  return std::make_shared<const WeightSource>(
      WeightSource{{1, std::ssize(orders) * width}, Encoding::kF32, read});
}

}  // namespace

absl::StatusOr<std::vector<float>> ReadValues(const WeightSource& source) {
  std::vector<std::byte> bytes(source.bytes());
  RETURN_IF_ERROR(source.read(0, source.shape.rows, bytes.data()));
  std::vector<float> values(source.shape.rows * source.shape.width);
  DecodeRows(source.encoding, source.shape.width, bytes.data(), values);
  RETURN_IF_ERROR(UndoColumnOrder(source, values));
  return values;
}

WeightSource PickedRows(const WeightSource& source, int64_t rows,
                        std::function<int64_t(int64_t)> row_of) {
  WeightSource picked{{rows, source.shape.width}, source.encoding};
  picked.column_order = source.column_order;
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
  stack.column_order = JoinedOrders(matrices);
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

WeightSource Concatenated(std::vector<WeightSource> matrices, Shape shape, Encoding encoding) {
  for (WeightSource& matrix : matrices) {
    if (matrix.encoding != encoding) matrix = Converted(matrix, encoding);
  }
  WeightSource result{shape, encoding};
  result.read = [matrices = std::move(matrices), row_bytes = result.row_bytes()](
                    int64_t first_row, int64_t rows, std::byte* out) {
    std::fill_n(out, rows * row_bytes, std::byte{0});
    for (int64_t start = 0; const WeightSource& matrix : matrices) {
      const int64_t begin = std::max(first_row, start);
      const int64_t end = std::min(first_row + rows, start + matrix.shape.rows);
      if (begin < end)
        RETURN_IF_ERROR(
            matrix.read(begin - start, end - begin, out + (begin - first_row) * row_bytes));
      start += matrix.shape.rows;
    }
    return absl::OkStatus();
  };
  return result;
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
      RETURN_IF_ERROR(UndoColumnOrder(source, values));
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

WeightSource UnchangedOrder(int64_t width, int64_t matrices) {
  std::vector<float> columns(matrices * width);
  for (size_t i = 0; i < columns.size(); ++i) columns[i] = i % width;
  return ConstantVector(std::move(columns));
}

}  // namespace reprise
