// FP8: a tensor of E4M3 codes in the matrix's own shape, and a grid of scales.
#include <algorithm>
#include <cstring>
#include <vector>

#include "engine/base/status.h"
#include "engine/checkpoint/packed/formats.h"
#include "engine/checkpoint/packed/nibbles.h"
#include "kernels/arithmetic.h"
#include "kernels/encodings/blocks.h"

namespace reprise {
namespace {

static_assert(block::Fp8Block::kValues == kFp8Square);

// The scales of one matrix.
struct Grid {
  int64_t rows = 1, columns = 1;
  int64_t rows_per_scale = 1;  // Of the matrix.
};

absl::StatusOr<Grid> GridOf(const PackedModule& module, const StoredTensor& scales, Shape matrix) {
  std::vector<int64_t> found = scales.dimensions;
  const bool fits_stack = module.stacked == 0 || (!found.empty() && found[0] == module.stacked);
  if (module.stacked > 0 && fits_stack) found.erase(found.begin());
  // ModelOpt keeps a dimension of 1 for each side of a square.
  if (found.size() == 4 && found[1] == 1 && found[3] == 1) found = {found[0], found[2]};
  if (found.size() < 2) found.resize(2, 1);
  const Grid squares = {CeilDiv(matrix.rows, kFp8Square), CeilDiv(matrix.width, kFp8Square),
                        kFp8Square};
  for (const Grid grid : {Grid{1, 1, matrix.rows}, Grid{matrix.rows, 1, 1}, squares}) {
    if (fits_stack && found == std::vector{grid.rows, grid.columns}) return grid;
  }
  return Unexpected(module.scales, scales, "a scale for each matrix, row or square of ", kFp8Square,
                    " in ", DimensionsText({matrix.rows, matrix.width}), ", found the shape ",
                    DimensionsText(scales.dimensions));
}

// Looks at eight codes at a time. Only a NaN's seven low bits carry into the eighth.
bool HasNan(const std::vector<uint8_t>& codes) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  uint64_t carries = 0;
  for (size_t i = 0; i < codes.size(); i += sizeof(uint64_t))
    carries |= (LoadUnaligned<uint64_t>(&codes[i]) & 0x7f * kOnes) + kOnes;
  return (carries & 0x80 * kOnes) != 0;
}

}  // namespace

absl::StatusOr<WeightSource> FindFp8(const PackedModule& module) {
  const Shape shape = module.shape;
  const Shape matrix = {shape.rows / std::max(module.stacked, 1), shape.width};
  ASSIGN_OR_RETURN(
      const StoredTensor codes,
      module.tensors.FindRaw(module.codes, {"F8_E4M3"}, StackDimensions(shape, module.stacked)));
  ASSIGN_OR_RETURN(const StoredTensor stated, module.tensors.Get(module.scales));
  ASSIGN_OR_RETURN(const Grid grid, GridOf(module, stated, matrix));
  ASSIGN_OR_RETURN(
      const StoredTensor scales,
      module.tensors.FindRaw(module.scales, {"F32", "BF16", "F16"}, stated.dimensions));
  WeightSource source{shape, grid.columns == 1 ? Encoding::kFp8 : Encoding::kFp8Block};
  RETURN_IF_ERROR(CheckWidth(module, source.encoding));

  source.read = [=, codes_name = module.codes, scales_name = module.scales](
                    int64_t first_row, int64_t rows, std::byte* out) {
    if (rows == 0) return absl::OkStatus();
    const auto first_scale_of = [&](int64_t row) {
      return (row / matrix.rows * grid.rows + row % matrix.rows / grid.rows_per_scale) *
             grid.columns;
    };
    const int64_t first = first_scale_of(first_row);
    const int64_t end = first_scale_of(first_row + rows - 1) + grid.columns;
    ASSIGN_OR_RETURN(const std::vector<float> factors,
                     ReadScales(scales_name, scales, first, end - first));
    ASSIGN_OR_RETURN(const std::vector<uint8_t> bytes, RowsOf(codes, shape.width)(first_row, rows));
    if (HasNan(bytes)) return Unexpected(codes_name, codes, "numbers, found NaN");
    // In both encodings, a row is runs of codes that each follow their FP32 scale.
    const int64_t run = shape.width / grid.columns;
    const uint8_t* code = bytes.data();
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      const float* scale = &factors[first_scale_of(row) - first];
      for (int64_t i = 0; i < grid.columns; ++i, code += run, out += sizeof(float) + run) {
        std::memcpy(out, scale + i, sizeof(float));
        std::memcpy(out + sizeof(float), code, run);
      }
    }
    return absl::OkStatus();
  };
  return source;
}

}  // namespace reprise
