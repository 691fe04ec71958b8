#include "engine/checkpoint/packed/stored_rows.h"

#include <cmath>
#include <span>

#include "engine/base/status.h"

namespace reprise {

StoredRows RowsOf(const StoredTensor& tensor, int64_t row_bytes) {
  return [file = tensor.file, offset = tensor.offset, row_bytes](
             int64_t first_row, int64_t rows) -> absl::StatusOr<std::vector<uint8_t>> {
    std::vector<uint8_t> bytes(rows * row_bytes);
    RETURN_IF_ERROR(
        file->Read(offset + first_row * row_bytes, std::as_writable_bytes(std::span(bytes))));
    return bytes;
  };
}

absl::StatusOr<std::vector<float>> ReadScales(const std::string& name, const StoredTensor& tensor,
                                              int64_t first, int64_t count) {
  const Encoding encoding = tensor.encoding.value_or(Encoding::kF32);
  ASSIGN_OR_RETURN(const std::vector<uint8_t> bytes,
                   RowsOf(tensor, BlockBytes(encoding))(first, count));
  std::vector<float> scales(count);
  Decode(encoding, reinterpret_cast<const std::byte*>(bytes.data()), scales);
  for (const float scale : scales) {
    if (!std::isfinite(scale)) return Unexpected(name, tensor, "finite scales, found ", scale);
  }
  return scales;
}

}  // namespace reprise
