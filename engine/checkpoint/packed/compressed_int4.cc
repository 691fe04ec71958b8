// compressed-tensors' "pack-quantized". weight_packed is [rows, width / 8], with each row's codes
// in sequence. Codes and zeros are signed numbers stored plus 8, and a symmetric module has no
// zeros.
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/checkpoint/packed/int4.h"
#include "engine/checkpoint/packed/nibbles.h"
#include "kernels/arithmetic.h"

namespace reprise {
namespace {

using Bytes = absl::StatusOr<std::vector<uint8_t>>;

// weight_zero_point is [rows / 8, groups], and each 32 bits hold one group's zeros of eight rows.
absl::StatusOr<StoredRows> FindZeros(const PackedModule& module, int64_t groups) {
  if (module.packing.zero_points != Packing::kEveryModule && !module.tensors.Has(module.zeros)) {
    return [groups](int64_t /*first_row*/, int64_t rows) -> Bytes {
      return std::vector<uint8_t>(rows * groups, kSymmetricZero);
    };
  }
  ASSIGN_OR_RETURN(
      const StoredTensor zeros,
      module.tensors.FindRaw(module.zeros, {"I32"}, {CeilDiv(module.shape.rows, 8), groups}));
  return [groups, words_of = RowsOf(zeros, 4 * groups)](int64_t first_row, int64_t rows) -> Bytes {
    const int64_t skipped = first_row % 8;
    ASSIGN_OR_RETURN(const std::vector<uint8_t> words,
                     words_of(first_row / 8, CeilDiv(skipped + rows, 8)));
    std::vector<uint8_t> bytes;
    bytes.reserve(rows * groups);
    for (int64_t row = skipped; row < skipped + rows; ++row) {
      for (int64_t group = 0; group < groups; ++group)
        bytes.push_back(NibbleAt(&words[4 * (row / 8 * groups + group)], row % 8));
    }
    return bytes;
  };
}

}  // namespace

absl::StatusOr<WeightSource> FindCompressedInt4(const PackedModule& module) {
  const auto [rows, width] = module.shape;
  ASSIGN_OR_RETURN(const Int4Groups groups, FindInt4Groups(module, /*is_transposed=*/false));
  ASSIGN_OR_RETURN(const StoredTensor codes,
                   module.tensors.FindRaw(module.codes, {"I32"}, {rows, width / 8}));
  Int4Parts parts = {RowsOf(codes, width / 2), RowsOf(groups.scales, 2 * groups.count)};
  ASSIGN_OR_RETURN(parts.zeros, FindZeros(module, groups.count));
  return RepackInt4(module, groups, std::move(parts));
}

}  // namespace reprise
